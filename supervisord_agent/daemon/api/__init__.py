"""The daemon's two ZeroMQ sockets, and the answer to each request."""
