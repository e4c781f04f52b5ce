"""The kernel's out-of-memory killer: whom it picks, and whether it has struck."""

import os

from . import linux

# In thousandths of all memory. So the kernel kills a job before the daemon, unless the daemon has
# a quarter of all memory. It still kills a much larger program of the user's before a small job.
_HANDICAP = 250
_HIGHEST = 1000
_SCORE = "/proc/self/oom_score_adj"


def expose_children() -> int | None:
    """Raise our own score, which a child inherits. Returns the old one, for `set_score`.

    It takes no privilege to come back down to that. Raising a child's score afterwards would miss
    what it has forked by then.
    """
    try:  # `suppress` would cost each keeper memory.
        own = int(linux.read_at(_SCORE, count=16))
    except (OSError, ValueError):
        return None
    set_score(min(own + _HANDICAP, _HIGHEST))
    return own


def set_score(score: int) -> None:
    try:
        with linux.Descriptor(os.open(_SCORE, os.O_WRONLY)) as file:
            os.write(file, b"%d" % score)
    except OSError:  # /proc is read-only, and the job must run all the same.
        pass


def count_kills() -> int | None:
    """On the whole machine since it booted, also for a cgroup's limit. `None` before Linux 4.13."""
    try:
        counts = linux.read_at("/proc/vmstat", count=8192)
        start = counts.index(b"\noom_kill ") + len(b"\noom_kill ")
        return int(counts[start : counts.index(b"\n", start)])
    except (OSError, ValueError):
        return None
