"""Which finished jobs lose their files when together they exceed `max_disk`. No I/O."""

from collections import Counter
from collections.abc import Sequence
from typing import Protocol, TypeVar


class Candidate(Protocol):
    @property
    def owner(self) -> str: ...
    @property
    def disk(self) -> int: ...
    @property
    def unread(self) -> bool: ...


C = TypeVar("C", bound=Candidate)


def choose(oldest_first: Sequence[C], room: int) -> list[C]:
    """Read results go before unread ones. Each time, the owner with the most loses its oldest.

    A job is spared after all if the large ones that come later in that order make room enough.
    """
    owned: Counter[str] = Counter()
    for job in oldest_first:
        owned[job.owner] += job.disk
    excess, ranked = owned.total() - room, []
    for job in sorted(oldest_first, key=lambda job: job.unread):
        ranked.append(((job.unread, -owned[job.owner]), job))
        owned[job.owner] -= job.disk
    taken = []
    for _, job in sorted(ranked, key=lambda pair: pair[0]):
        if excess > 0:
            taken.append(job)
            excess -= job.disk
    chosen = []
    for job in reversed(taken):
        if excess + job.disk <= 0:
            excess += job.disk
        else:
            chosen.append(job)
    return chosen[::-1]
