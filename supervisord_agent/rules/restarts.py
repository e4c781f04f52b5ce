"""A service's restart policy: whether it runs again, and after what pause. No I/O.

Each run is an attempt of one job, as with retries. So the service keeps its id, one cancel ends it
for good, and a crash loop reaches the inbox only once. Unlike retries, the attempts have no limit.
"""

from supervisord_agent.files.formats import ExitRecord
from supervisord_agent_client import Job

from .states import outcome, retry_pause

LEAST_DELAY = 0.01
_LONGEST_PAUSE = 60.0
# A run is healthy if it lasts this many times as long as the first pause.
_HEALTHY_FACTOR = 10
_KEPT_ATTEMPTS = 10
# A failure after this long is not part of a crash loop.
_STABLE = 600.0


def is_restarted(job: Job, exit_record: ExitRecord, this_boot: bool = True) -> bool:
    if job.restart is None:
        return False
    state, _ = outcome(job, exit_record)
    if state == "cancelled":
        return "reason" in exit_record  # Its container stopped, and no client asked for that.
    # A machine that shuts down sends TERM, to which a good server answers by exiting with 0.
    return job.restart == "always" or state != "succeeded" or not this_boot


def back_off(first: float, quick_exits: int, lasted: float) -> tuple[float, int]:
    """The pause after a run that `lasted` so long, and the new count of quick exits in a row."""
    quick_exits = 0 if lasted >= first * _HEALTHY_FACTOR else quick_exits + 1
    return retry_pause(first, max(1, quick_exits), _LONGEST_PAUSE), quick_exits


def count_crashes(before: int, lasted: float, ended_well: bool) -> int:
    return 0 if ended_well or lasted >= _STABLE else before + 1


def kept_attempts(newest: int, has_policy: bool) -> range:
    """The attempts that still have a folder. A crash loop must not fill the disk."""
    return range(max(1, newest - _KEPT_ATTEMPTS + 1) if has_policy else 1, newest + 1)


def displaced_attempt(job: Job) -> int | None:
    """The attempt that loses its folder when the current one has ended and the next is queued."""
    oldest = kept_attempts(job.attempt + 1, job.restart is not None).start
    return oldest - 1 or None
