"""Signs that a person is using the box, for `sva idle --users`. It needs no daemon."""

import os
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from glob import glob

import psutil

from supervisord_agent.files.job_folder import JobFolder
from supervisord_agent.files.observe import shell_of
from supervisord_agent.store.activity import label, running_jobs
from supervisord_agent.system import processes
from supervisord_agent_client.home import Home

from .offline import cannot_tell, read_database

# Someone who typed this recently is still there, however little quiet was asked for.
_SHORTEST_QUIET = 60.0
# utmp would not do, because tmux, editors and containers leave their terminals out of it.
_TERMINALS = ("/dev/pts/[0-9]*", "/dev/tty[1-9]*", "/dev/ttyS*")

_Shells = dict[str, processes.Process]
"""The shell of each running service, by the service's label."""


def signs_of_use(home: Home, quiet: float) -> list[str]:
    """Each is a reason why the box is busy."""
    services = _services(home)
    return [*_typing(home, services, max(quiet, _SHORTEST_QUIET)), *_connections(home, services)]


def _services(home: Home) -> _Shells:
    with read_database(home) as db:
        running = running_jobs(db)
    shells = {}
    for job, *_ in running:
        folder = JobFolder(str(home), job.id, job.attempt)
        if job.is_service and folder.marker_is_locked() and (marker := folder.read_marker()):
            if shell := shell_of(marker):
                shells[label(job)] = shell
            elif marker["pid_namespace"] != processes.PID_NAMESPACE:
                raise cannot_tell(
                    home, f"service {label(job)} is in another PID namespace. Run this in that one"
                )
    return shells


def _typing(home: Home, services: _Shells, quiet: float) -> Iterator[str]:
    # Our own terminal has just had this command typed on it, and a job's gets input from agents.
    ours = processes.inspect(os.getpid())
    ignored = {each.terminal for each in (ours, *services.values()) if each}
    user = home.path.stat().st_uid
    for path in sorted(path for pattern in _TERMINALS for path in glob(pattern)):
        with suppress(FileNotFoundError):  # It was closed just now.
            terminal = os.stat(path)
            age = time.time() - terminal.st_atime  # Since a program last read input, as in `w`.
            if terminal.st_uid == user and terminal.st_rdev not in ignored and age < quiet:
                yield f"input on {path} {max(0, age):.0f} s ago"


def _connections(home: Home, services: _Shells) -> Iterator[str]:
    if not services:
        return
    children = processes.living_children()
    name_of = {
        process.pid: name
        for name, shell in services.items()
        for process in processes.descendants([shell.parent], children, str(home))
    }
    sockets = [
        (name_of[each.pid], each.status, _address(each.laddr), _address(each.raddr))
        for each in psutil.net_connections("tcp")
        if each.pid in name_of
    ]
    ports = {(name, near[1]) for name, status, near, _ in sockets if status == psutil.CONN_LISTEN}
    # One service's connections to another, such as a pool to its database, stay open all night.
    own_ends = {(near, far) for _, _, near, far in sockets}
    counts = Counter(
        (name, near[1])
        for name, status, near, far in sockets
        if status == psutil.CONN_ESTABLISHED and (name, near[1]) in ports
        if (far, near) not in own_ends
    )
    for (name, port), count in sorted(counts.items()):
        yield f"{count} connection{'s' if count > 1 else ''} to port {port} of service {name}"


def _address(given: tuple[str, int] | tuple[()]) -> tuple[str, int]:
    """A socket that takes both IP versions shows an IPv4 address with a prefix."""
    host, port = given or ("", 0)
    return host.removeprefix("::ffff:"), port
