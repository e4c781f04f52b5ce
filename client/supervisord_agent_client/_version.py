"""The version of the client and of the daemon, which are released together.

The daemon's package links to this file, and so has a copy of its own once it is installed.
"""

__version__ = "0.4.0"
