"""The daemon as a part of the machine: installing its units, and checking its health.

`units` is a link to the repository's `systemd` folder. The wheel holds the files themselves.
"""
