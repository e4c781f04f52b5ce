"""Reading jobs and events from the database."""

import json
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import Any

import msgspec

from supervisord_agent.rules.targets import Target
from supervisord_agent_client import CursorInvalid, Event, InboxHead, Invalid, Job, NotFound
from supervisord_agent_client.protocol import wire
from supervisord_agent_client.protocol.records import UNFINISHED_STATES

from . import records
from .records import ASKED, DEFAULT_QUEUE, IS_SERVICE, ONE_OF, RUNNING, UNFINISHED
from .writer import Transaction

_INBOX_PAGE = 100
_REPLAY_PAGE_BYTES = 1 << 20
_CANDIDATES_SHOWN = 5
_SHORTEST_PREFIX = 4  # A mistyped name, such as `js`, must not pass for the start of an id.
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


def by_id(tx: Transaction, job_id: str) -> Job:
    return tx.memory.unfinished.get(job_id) or tx.jobs("WHERE id = ?", job_id)[0]


def by_id_if_known(tx: Transaction, job_id: str) -> Job | None:
    return next(iter(tx.jobs("WHERE id = ?", job_id)), None)


def find(tx: Transaction, owner: str, id_or_name: str) -> Job:
    by_name = "WHERE owner = ? AND name = ? ORDER BY number DESC LIMIT 1"
    if found := tx.jobs("WHERE id = ?", id_or_name) or tx.jobs(by_name, owner, id_or_name):
        return found[0]
    raise NotFound(
        f"No job has the id {id_or_name!r}, and none of owner {owner!r} has that name. "
        "List the jobs to find it."
    )


def find_loosely(tx: Transaction, owner: str, text: str) -> Job:
    """Like `find`, but it also takes the start of an id and another owner's name."""
    with suppress(NotFound):
        return find(tx, owner, text)
    jobs = tx.jobs(
        f"WHERE number IN (SELECT number FROM jobs WHERE length(?1) >= {_SHORTEST_PREFIX} "
        "AND id > ?1 AND id < ?1 || '~' UNION "
        "SELECT max(number) FROM jobs WHERE name = ?1 GROUP BY owner LIMIT ?2)",
        text,
        _CANDIDATES_SHOWN + 1,
    )
    if not jobs:
        rows = tx.db.execute(
            "SELECT DISTINCT name FROM jobs JOIN labels USING (number) "
            "WHERE key = 'sva.service' AND value = ? LIMIT ?",
            (text, _CANDIDATES_SHOWN),
        )
        names = " or ".join(repr(name) for (name,) in rows)
        advice = f"Did you mean {names}?" if names else "List the jobs to find it."
        raise NotFound(f"No job has the id or name {text!r}. {advice}")
    if len(jobs) > 1:
        shown = ", ".join(
            f"{job.id} ({job.state}, of {job.owner!r})" for job in jobs[:_CANDIDATES_SHOWN]
        )
        more = " and more" if len(jobs) > _CANDIDATES_SHOWN else ""
        raise Invalid(f"{text!r} fits several jobs: {shown}{more}. Give the whole id.")
    return jobs[0]


def find_all(tx: Transaction, owner: str, ids_or_names: Iterable[str]) -> list[Job]:
    return [find(tx, owner, each) for each in ids_or_names]


def _submitted(tx: Transaction, column: str, job_id: str) -> Any:
    query = f"SELECT {column} FROM jobs JOIN submissions USING (number) WHERE id = ?"
    return tx.value(query, job_id)


def spec_of(tx: Transaction, job: Job) -> wire.JobSpec:
    """What the client asked for. The environment is there only while a launch spec is kept."""
    spec = records.spec_of(job, _submitted(tx, "options", job.id))
    if launch_spec := tx.value("SELECT launch_spec FROM launch_specs WHERE job_id = ?", job.id):
        entries = json.loads(launch_spec)["env"].split("\0")[:-1]
        variables = (each.partition("=") for each in entries)
        spec.env = {name: wire.to_os_text(value) for name, _, value in variables}
    return spec


def extra_env_of(tx: Transaction, job_id: str) -> dict[str, wire.OsText | None]:
    """The values are `None` once clean-up has erased them."""
    stored = _submitted(tx, "extra_env", job_id)
    return msgspec.json.decode(stored or "{}", type=dict[str, wire.OsText | None])


def target_of(tx: Transaction, job_id: str) -> Target | None:
    stored = _submitted(tx, "target", job_id)
    return None if stored is None else msgspec.json.decode(stored, type=Target)


def first_run(tx: Transaction, job_id: str) -> str:
    return tx.value("SELECT first_id FROM jobs WHERE id = ?", job_id) or job_id


def runs_of(tx: Transaction, job_id: str, before: str | None = None) -> list[Job]:
    """The job and all that restarts link it to, oldest first, if older than the job `before`."""
    return tx.jobs(
        "WHERE (id = ?1 OR first_id = ?1) "
        "AND (?2 IS NULL OR number < (SELECT number FROM jobs WHERE id = ?2)) ORDER BY number",
        first_run(tx, job_id),
        before,
    )


def unfinished(tx: Transaction) -> list[tuple[Job, str | None]]:
    """Each with the boot in which it started, if it has."""
    rows = tx.db.execute(f"SELECT id, boot_id FROM jobs WHERE {UNFINISHED}")
    return [(by_id(tx, job_id), boot_id) for job_id, boot_id in rows]


def latest(tx: Transaction, owner: str | None, after: str, limit: int) -> list[Job]:
    """The newest jobs since the job `after`, oldest first. `None` is any owner."""
    whose = "?1 IS NULL" if owner is None else "owner = ?1"
    newer = "number > coalesce((SELECT number FROM jobs WHERE id = ?2), 0)"
    jobs = tx.jobs(f"WHERE {whose} AND {newer} ORDER BY number DESC LIMIT ?3", owner, after, limit)
    return jobs[::-1]


def has_schedules(tx: Transaction) -> bool:
    return bool(tx.value("SELECT 1 FROM schedules"))


def _unread(tx: Transaction, owner: str, after: int, but: Iterable[str], limit: int) -> list[Job]:
    return tx.jobs(
        f"WHERE owner = ? AND unread_seq > ? AND id NOT {ONE_OF} ORDER BY unread_seq LIMIT ?",
        *(owner, after, json.dumps([*but, *tx.acknowledged]), limit),
    )


def unread(tx: Transaction, owner: str, after: int, but: Collection[str]) -> wire.InboxPage:
    jobs = _unread(tx, owner, after, but, _INBOX_PAGE)
    if len(jobs) < _INBOX_PAGE:
        return wire.InboxPage(jobs, next=None)
    return wire.InboxPage(jobs, tx.value("SELECT unread_seq FROM jobs WHERE id = ?", jobs[-1].id))


def peek_unread(
    tx: Transaction, owner: str, op: wire.PeekInbox, hidden: Iterable[str]
) -> InboxHead:
    but = {*op.but, *hidden, *tx.acknowledged}
    # `+owner` keeps SQLite from going through all of the owner's jobs by their index.
    total = tx.value(
        "SELECT (SELECT count(*) FROM jobs WHERE owner = ?1 AND unread_seq IS NOT NULL) - count(*) "
        "FROM json_each(?2) CROSS JOIN jobs ON jobs.id = value WHERE +owner = ?1 AND unread_seq",
        owner,
        json.dumps([*but]),
    )
    if not total:
        return InboxHead([], 0)
    first = []
    if op.first is not None and op.first not in but:
        first = tx.jobs("WHERE id = ? AND +owner = ? AND unread_seq", op.first, owner)
        but.add(op.first)
    return InboxHead((first + _unread(tx, owner, 0, but, op.limit))[: op.limit], total)


def needing_input(tx: Transaction, owner: str) -> list[Job]:
    asking = f"{RUNNING} AND owner = ? AND json_extract(progress, '$.needs_input')"
    return tx.jobs(f"INDEXED BY jobs_unfinished WHERE {asking} ORDER BY number", owner)


def events_after(tx: Transaction, since: int, page_bytes: int = _REPLAY_PAGE_BYTES) -> list[Event]:
    """The next page of the log: at least one event, if there is any."""
    if since < (oldest := tx.value("SELECT cleaned_seq FROM store")):
        raise CursorInvalid(
            f"The events after {since} were cleaned away, up to {oldest}. List the jobs to catch "
            f"up, and go on from {oldest}."
        )
    events, size = [], 0
    rows = tx.db.execute(
        f"SELECT seq, type, at, {records.RECORD_AT_EVENT} FROM events WHERE seq > ? ORDER BY seq",
        (since,),
    )
    for seq, kind, at, record in rows:
        events.append(Event(tx.store_id, seq, kind, at, records.load(tx.home, record)))
        size += len(record)
        if size >= page_bytes:
            break
    return events


def may_read_the_history(op: wire.List) -> bool:
    """Indexes serve each filter alone, but two together can still pass over many finished jobs."""
    if op.states and set(op.states) <= set(UNFINISHED_STATES):
        return False
    return bool(op.states or op.labels or op.names or op.queues or op.unread or op.without_replaced)


def list_jobs(
    tx: Transaction, owner: str, op: wire.List, among: Collection[str] | None
) -> list[Job]:
    values: list[object] = []

    def bound(value: object) -> str:
        values.append(value)
        return f"?{len(values)}"

    def one_of(choices: Iterable[str]) -> str:
        return ONE_OF.replace("?", bound(json.dumps(list(choices))))

    where = ["1" if op.all_owners else f"owner = {bound(owner)}"]
    where += [_found_by(f"WHERE id {one_of(ids)}") for ids in (among, op.ids) if ids is not None]
    if op.states:
        wanted = f"state {one_of(op.states)}"
        indexed = (f"WHERE {part} AND {wanted}" for part in (UNFINISHED, _UNSUCCESSFUL))
        where.append(wanted if "succeeded" in op.states else _found_by(*indexed))
    if op.names:
        where.append(_found_by(f"WHERE name {one_of(op.names)}"))
    if op.queues:
        wanted = f"queue {one_of(op.queues)}"
        indexed_queues = f"WHERE {_IN_A_QUEUE} AND {wanted}"
        where.append(wanted if DEFAULT_QUEUE in op.queues else _found_by(indexed_queues))
    for key, value in op.labels.items():
        labelled = f"SELECT number FROM labels WHERE key = {bound(key)} AND value = {bound(value)}"
        where.append(f"number IN ({labelled})")
    if op.unread:
        where.append(_found_by("INDEXED BY jobs_unread WHERE unread_seq IS NOT NULL"))
        where.append(f"id NOT {one_of(tx.acknowledged)}")
    if op.without_replaced:
        where.append(f"({UNFINISHED} OR {_NOT_REPLACED})")
    if op.before is not None:
        last = find(tx, owner, op.before)
        where.append(f"number < (SELECT number FROM jobs WHERE id = {bound(last.id)})")
    clauses = f"WHERE {' AND '.join(where)} ORDER BY number DESC LIMIT {bound(op.limit)}"
    return tx.jobs(clauses, *values)


def _found_by(*searches: str) -> str:
    """A subquery makes SQLite use the indexes. It would rather scan all jobs than sort a few."""
    found = " UNION ALL ".join(f"SELECT number FROM jobs {search}" for search in searches)
    return f"number IN ({found})"
