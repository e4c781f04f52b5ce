"""Installing the daemon's systemd units, and checking the health of an installation.

`units` is a link to the repository's `systemd` folder. The wheel holds the files themselves.
"""
