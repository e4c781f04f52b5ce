"""The calls that return chosen lines of a job's output, as clean text."""

from ..protocol import wire
from ..protocol.records import Excerpt
from .link import Steps
from .session import Session


def excerpt(
    self: Session,
    id: str,
    offset: int = 0,
    limit: int = 20_000,
    *,
    start: int = 800,
    errors: int = 4000,
    end: int = 2000,
) -> Steps[Excerpt]:
    """The output from `offset`, whole if it fits in `limit` characters.

    Otherwise its `start`, the first passages that look like `errors` and its `end`, each within
    that many characters.
    """
    return self._ask(wire.GetExcerpt(id, offset, limit, start, errors, end), Excerpt)


def lines(
    self: Session,
    id: str,
    *,
    line: int | None = None,
    tail: int | None = None,
    offset: int = 0,
    pattern: str | None = None,
    context: int = 0,
    limit: int = 20_000,
) -> Steps[Excerpt]:
    """Up to `limit` characters of numbered lines: from `line`, the last `tail`, or from `offset`.

    With `pattern`, only those of them that match, and `context` lines on each side.
    """
    return self._ask(wire.GetLines(id, line, tail, offset, pattern, context, limit), Excerpt)
