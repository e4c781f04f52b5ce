"""The version of the client and of the daemon, which are released together."""

__version__ = "0.4.0.dev0"
