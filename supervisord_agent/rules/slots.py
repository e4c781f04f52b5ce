"""Which queue a job is in, and how many jobs may run or wait. No I/O."""

from collections import Counter

from supervisord_agent.settings import Settings
from supervisord_agent_client import Invalid, Job, QueueFull

DEFAULT_QUEUE = "default"
SERVICES = ""
"""The queue name that is stored for services, so that they take no slot from tasks."""


def queue_of(job: Job) -> str:
    return SERVICES if job.is_service else job.queue or DEFAULT_QUEUE


def total(queue: str, settings: Settings) -> int:
    """A queue that was removed runs its remaining jobs one at a time."""
    built_in = queue in (DEFAULT_QUEUE, SERVICES)
    return settings.queues.get(queue, settings.max_running if built_in else 1)


def free(queue: str, running: Counter[str], settings: Settings) -> int:
    left = total(queue, settings) - running[queue]
    if queue != SERVICES:
        left = min(left, settings.max_running - running.total() + running[SERVICES])
    return max(0, left)


def check_room(queued: int, settings: Settings) -> None:
    if queued >= settings.max_queued:
        raise QueueFull(
            f"The job would have to wait, and {queued} are queued, which is the limit. "
            "Wait for some to finish, cancel some, or raise max_queued in the settings."
        )


def unknown_queue(name: str, settings: Settings) -> Invalid:
    known = ", ".join(dict.fromkeys([DEFAULT_QUEUE, *settings.queues]))
    return Invalid(
        f"There is no queue {name!r}, only {known}. Make it with `sva queue set NAME --slots N`."
    )
