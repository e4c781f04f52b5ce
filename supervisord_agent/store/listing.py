"""Choosing the jobs for `list`."""

import json
from collections.abc import Collection, Iterator

from supervisord_agent.rules.slots import DEFAULT_QUEUE
from supervisord_agent_client import Job
from supervisord_agent_client.protocol import wire
from supervisord_agent_client.protocol.records import UNFINISHED_STATES

from . import queries
from .records import ASKED
from .schema import IS_SERVICE, ONE_OF, UNFINISHED
from .writer import Transaction

# Nothing has restarted the job, and it is not a service whose name a newer service has taken.
_NOT_REPLACED = (
    f"id NOT IN (SELECT json_extract({ASKED}, '$.previous_id') FROM jobs "
    "WHERE first_id IS NOT NULL) "
    f"AND NOT ({IS_SERVICE} AND EXISTS (SELECT 1 FROM jobs AS newer "
    f"WHERE owner = jobs.owner AND name = jobs.name AND number > jobs.number AND {IS_SERVICE}))"
)
# Each is spelled as in its partial index, or SQLite would not use that.
_UNSUCCESSFUL = "state NOT IN ('queued', 'running', 'succeeded')"
_IN_A_QUEUE = f"queue != '{DEFAULT_QUEUE}'"

Condition = tuple[str, *tuple[object, ...]]


def may_read_the_history(op: wire.List) -> bool:
    """Indexes serve each filter alone, but two together can still pass over many finished jobs."""
    if op.states and set(op.states) <= set(UNFINISHED_STATES):
        return False
    return bool(op.states or op.labels or op.names or op.queues or op.unread or op.without_replaced)


def jobs(tx: Transaction, owner: str, op: wire.List, among: Collection[str] | None) -> list[Job]:
    conditions = [("1",), *_conditions(tx, owner, op, among)]
    return tx.jobs(
        f"WHERE {' AND '.join(text for text, *_ in conditions)} ORDER BY number DESC LIMIT ?",
        *(value for _, *values in conditions for value in values),
        op.limit,
    )


def _conditions(
    tx: Transaction, owner: str, op: wire.List, among: Collection[str] | None
) -> Iterator[Condition]:
    if not op.all_owners:
        yield "owner = ?", owner
    for ids in among, op.ids:
        if ids is not None:
            yield _found_by(f"id {ONE_OF}"), json.dumps(list(ids))
    if op.states:
        yield _by_state(op.states)
    if op.names:
        yield _found_by(f"name {ONE_OF}"), json.dumps(op.names)
    if DEFAULT_QUEUE in op.queues:
        yield f"queue {ONE_OF}", json.dumps(op.queues)
    elif op.queues:
        yield _found_by(f"{_IN_A_QUEUE} AND queue {ONE_OF}"), json.dumps(op.queues)
    for label in op.labels.items():
        yield "number IN (SELECT number FROM labels WHERE key = ? AND value = ?)", *label
    if op.unread:
        yield (_found_by("unread_seq IS NOT NULL", "INDEXED BY jobs_unread"),)
        yield f"id NOT {ONE_OF}", json.dumps([*tx.acknowledged])
    if op.without_replaced:
        yield (f"({UNFINISHED} OR {_NOT_REPLACED})",)
    if op.before is not None:
        last = queries.find(tx, owner, op.before)
        yield "number < (SELECT number FROM jobs WHERE id = ?)", last.id


def _by_state(states: Collection[str]) -> Condition:
    wanted = json.dumps(list(states))
    if "succeeded" in states:
        return f"state {ONE_OF}", wanted
    found = (
        f"SELECT number FROM jobs WHERE {part} AND state {ONE_OF}"
        for part in (UNFINISHED, _UNSUCCESSFUL)
    )
    return f"number IN ({' UNION ALL '.join(found)})", wanted, wanted


def _found_by(condition: str, hint: str = "") -> str:
    """Otherwise SQLite walks through all jobs from the newest, because that needs no sorting."""
    return f"number IN (SELECT number FROM jobs {hint} WHERE {condition})"
