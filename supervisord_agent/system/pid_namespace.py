"""The namespace outside which this process's PIDs mean nothing."""

import os


def pid_namespace() -> str:
    """Unique among the namespaces that exist now, on this boot."""
    try:
        return os.readlink("/proc/self/ns/pid")
    except FileNotFoundError:  # A kernel built without namespaces.
        return "pid:[]"
