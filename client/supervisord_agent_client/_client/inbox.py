"""Looking at the start of an inbox, at a cost that does not grow with its length."""

from collections.abc import Collection

from ..protocol import wire
from ..protocol.errors import Invalid
from ..protocol.records import InboxHead
from . import calls
from .link import Steps
from .session import Session


def peek_inbox(
    self: Session, limit: int = 1, *, but: Collection[str] = (), first: str | None = None
) -> Steps[InboxHead]:
    """The first `limit` results of `inbox`, and how many it has, without the job ids in `but`.

    The job whose id is `first` comes before the others, if it is unread.
    """
    try:
        return (yield from self._ask(wire.PeekInbox(limit, list(but), first), InboxHead))
    except Invalid as error:
        if "at `op`" not in str(error):  # An older daemon can only send them all.
            raise
    jobs = [job for job in (yield from calls.inbox(self)) if job.id not in but]
    return InboxHead(sorted(jobs, key=lambda job: job.id != first)[:limit], len(jobs))
