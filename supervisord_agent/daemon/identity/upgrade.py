"""Whether this process may take a home from its daemon, because it is a newer build."""

import os
from contextlib import suppress

import psutil

from supervisord_agent.system import processes, walls
from supervisord_agent_client import Client, Status, SvaError, __version__
from supervisord_agent_client.builds import is_older, is_outdated
from supervisord_agent_client.home import Home

_TIMEOUT = 3.0


def is_due(home: Home) -> bool:
    with (
        suppress(SvaError, psutil.Error),
        Client(home=home.path, host=False, autostart=False, patience=_TIMEOUT) as client,
    ):
        daemon = client.status()
        # A full disk can keep a daemon from writing its record, so an empty one proves nothing.
        has_record = home.daemon_lock.stat().st_size > 0
        is_stale = daemon.version == __version__ and has_record and is_outdated(home)
        return (is_stale or is_older(daemon.version)) and _is_ours_to_stop(daemon)
    return False


def _is_ours_to_stop(daemon: Status) -> bool:
    """Not across a sandbox's wall, and not where the daemon's end could be that of its jobs."""
    if daemon.pid_namespace not in (None, processes.PID_NAMESPACE):
        return False
    for read in walls.ALL.values():
        if walls.look(read, daemon.pid) != walls.look(read, os.getpid()):
            return False
    process = psutil.Process(daemon.pid)
    if {"daemon", "--detach"} <= set(process.cmdline()):
        return True
    parent = process.parent()
    is_supervised = parent is None or parent.pid == 1 or parent.name() == "systemd"
    return "daemon" in process.cmdline() and not is_supervised
