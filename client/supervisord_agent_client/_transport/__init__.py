"""The connection to a daemon: sending requests, reconnecting, and autostart."""
