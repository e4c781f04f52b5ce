"""Whether the daemon of a home is an older build than this one.

Each daemon writes its build into its lock file, so a client learns it without a request.
"""

import os

from ._version import __version__
from .home import Home


def own_record() -> bytes:
    return b"\n".join([__version__.encode(), _stamp(__file__), os.fsencode(__file__)])


def is_outdated(home: Home) -> bool:
    """Whether the daemon's version is lower, or sva was reinstalled since the daemon started."""
    try:
        with open(f"{home}/daemon.lock", "rb") as lock:
            version, stamp, file = lock.read().split(b"\n", 2)
        if version.decode() == __version__:
            return _stamp(file) != stamp
        return is_older(version.decode())
    except (OSError, ValueError):
        return True


def is_older(version: str) -> bool:
    return _rank(version) < _rank(__version__)


def _rank(version: str) -> list[int]:
    """`1.2.0.dev3` comes before `1.2.0`."""
    release, dev, number = version.partition(".dev")
    return [*map(int, release.split(".")), *([0, int(number)] if dev else [1])]


def _stamp(file: str | bytes) -> bytes:
    return b"%d" % os.stat(file).st_ctime_ns  # Not the mtime, which an installer may keep.
