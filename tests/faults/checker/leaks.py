"""What is left once the last job has ended: processes, descriptors and markers."""

import time
from collections import Counter
from contextlib import suppress

import psutil

from .. import actors
from ..evidence import Violation
from ..tripwires import open_files

_MARKERS = (".start", ".cancelled", ".running", ".exit")
_WORKERS = ("sva-render", "sva-scan", "sva-lookup")
# Stdin, stdout, stderr and the daemon's socket. A keeper also has a pipe for SIGCHLD, and the
# workers' fork server has a socket for each of them.
_IDLE_DESCRIPTORS = {"sva-launcher": 4, "sva-keeper": 6, "sva-workers": 6}
_IDLE_DESCRIPTORS |= dict.fromkeys(_WORKERS, 3)
_MOST_IDLE = dict.fromkeys(_IDLE_DESCRIPTORS, 1) | {"sva-keeper": 8}


def leak(process):
    with suppress(psutil.NoSuchProcess):
        return Violation("leaked process", f"{process.name()} {process.cmdline()[-3:]}")
    return Violation("leaked process", str(process))


def busy_processes(rig):
    """With no job left, only the daemon, its launcher and idle keepers have reason to live."""
    census = rig.census()
    for name, most in _MOST_IDLE.items():
        if (count := Counter(census.values())[name]) > most:
            yield Violation("leaked process", f"{count} of {name} are alive")
    for process, name in census.items():
        with suppress(OSError):
            if name in _IDLE_DESCRIPTORS:
                if len(files := open_files(process.pid)) > _IDLE_DESCRIPTORS[name]:
                    yield Violation("leaked descriptor", f"{name} holds {files}")
            elif process.pid != rig.daemon.pid:
                yield leak(process)


def daemon_descriptors(rig):
    """Compare the daemon with a new one, which this leaves running."""
    used = _own_descriptors(rig)
    rig.stop_daemon()
    rig.serve()
    # It keeps one socket for its launcher.
    extra = used - Counter(socket=1) - _own_descriptors(rig)
    return [Violation("leaked descriptor", f"the daemon held {extra} too many")] if extra else []


def _own_descriptors(rig):
    """Count the daemon's descriptors by kind, once the count is steady.

    The socket of each keeper is left out.
    """
    with actors.connect(rig.home) as sva:
        sva.status()
    readings, pid = [], rig.daemon.pid
    while len(readings) < 5 or any(reading != readings[-1] for reading in readings[-5:]):
        time.sleep(0.03)
        names = Counter(rig.census().values())
        paths = (path.replace(f"/proc/{pid}/", "/proc/self/") for path in open_files(pid))
        kinds = Counter(path.partition(":")[0] for path in paths)
        readings.append(kinds - Counter(socket=names["sva-keeper"]))
    return readings[-1]


def markers(rig):
    home = rig.home.path
    left = [path for path in home.rglob(".*") if path.name in _MARKERS]
    # The spare folder holds empty files for the next job.
    left = [path for path in left if not path.parent.name.startswith("spare")]
    for path in (*left, *home.glob("keepers/*")):
        yield Violation("leaked marker", str(path.relative_to(home)))
