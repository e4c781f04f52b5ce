"""Installing the daemon's systemd units.

`units` is a link to the repository's `systemd` folder. The wheel holds the files themselves.
"""
