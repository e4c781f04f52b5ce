"""Reading jobs and events from the database."""

import json
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress
from itertools import chain

import msgspec

from supervisord_agent.files.job_folder import JobFolder
from supervisord_agent.rules.targets import Target
from supervisord_agent_client import CursorInvalid, Event, InboxHead, Invalid, Job, NotFound
from supervisord_agent_client.protocol import wire

from .schema import UNFINISHED
from .writer import Transaction

_INBOX_PAGE = 100
_IN_FIRST_FORMAT = ("command", "key", "name", "labels", "cwd", "timeout", "stderr")
_REPLAY_PAGE_BYTES = 1 << 20
_CANDIDATES_SHOWN = 5
_SHORTEST_PREFIX = 4  # A mistyped name, such as `js`, must not pass for the start of an id.

_decode_job = msgspec.json.Decoder(Job).decode


def load(tx: Transaction, record: str) -> Job:
    job = _decode_job(record)
    folder = JobFolder(tx.home, job.id, job.attempt)
    for artifact in job.artifacts:  # Homes can move.
        if name := artifact["location"].partition(f"/jobs/{folder.name}/artifacts/")[2]:
            artifact["location"] = f"{folder.artifacts}/{name}"
    return msgspec.structs.replace(job, dir=folder.path)


def by_id(tx: Transaction, job_id: str) -> Job:
    return load(tx, tx.value("SELECT record FROM jobs WHERE id = ?", job_id))


def by_id_if_known(tx: Transaction, job_id: str) -> Job | None:
    record = tx.value("SELECT record FROM jobs WHERE id = ?", job_id)
    return None if record is None else load(tx, record)


def find(tx: Transaction, owner: str, id_or_name: str) -> Job:
    record = tx.value("SELECT record FROM jobs WHERE id = ?", id_or_name) or tx.value(
        "SELECT record FROM jobs WHERE owner = ? AND name = ? ORDER BY number DESC LIMIT 1",
        owner,
        id_or_name,
    )
    if record is None:
        raise NotFound(
            f"No job has the id {id_or_name!r}, and none of owner {owner!r} has that name. "
            "List the jobs to find it."
        )
    return load(tx, record)


def find_loosely(tx: Transaction, owner: str, text: str) -> Job:
    """Like `find`, but it also takes the start of an id and another owner's name."""
    with suppress(NotFound):
        return find(tx, owner, text)
    rows = tx.db.execute(
        f"SELECT record FROM jobs WHERE length(?1) >= {_SHORTEST_PREFIX} "
        "AND id > ?1 AND id < ?1 || '~' UNION ALL "
        "SELECT record FROM jobs WHERE number IN "
        "(SELECT max(number) FROM jobs WHERE name = ?1 GROUP BY owner) LIMIT ?2",
        (text, _CANDIDATES_SHOWN + 1),
    )
    jobs = list({job.id: job for job in (load(tx, record) for (record,) in rows)}.values())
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


def names_of(tx: Transaction, job_ids: Iterable[str]) -> str:
    """For a message, as in "build (j7pyv2n0y2)". A job that has no name goes by its id."""
    names = {each: tx.value("SELECT name FROM jobs WHERE id = ?", each) for each in job_ids}
    return ", ".join(f"{name} ({each})" if name else each for each, name in names.items())


def spec_of(tx: Transaction, job: Job) -> wire.JobSpec:
    """What the client asked for. The environment is there only while a launch spec is kept."""
    if (stored := tx.value("SELECT spec FROM jobs WHERE id = ?", job.id)) is None:
        known = {name: getattr(job, name) for name in _IN_FIRST_FORMAT}
        return wire.JobSpec(env={}, **known)
    spec = msgspec.json.decode(stored, type=wire.JobSpec)
    if (launch_spec := tx.value("SELECT ticket FROM tickets WHERE job_id = ?", job.id)) is not None:
        entries = json.loads(launch_spec)["env"].split("\0")[:-1]
        variables = (each.partition("=") for each in entries)
        spec.env = {name: wire.to_os_text(value) for name, _, value in variables}
    return spec


def extra_env_of(tx: Transaction, job_id: str) -> dict[str, wire.OsText | None]:
    """The values are `None` once clean-up has erased them."""
    stored = tx.value("SELECT extra_env FROM jobs WHERE id = ?", job_id)
    return msgspec.json.decode(stored or "{}", type=dict[str, wire.OsText | None])


def target_of(tx: Transaction, job_id: str) -> Target | None:
    stored = tx.value("SELECT target FROM jobs WHERE id = ?", job_id)
    return None if stored is None else msgspec.json.decode(stored, type=Target)


def first_run(tx: Transaction, job_id: str) -> str:
    return tx.value("SELECT first_id FROM jobs WHERE id = ?", job_id) or job_id


def runs_of(tx: Transaction, job_id: str, before: str | None = None) -> list[Job]:
    """The job and all that restarts link it to, oldest first, if older than the job `before`."""
    rows = tx.db.execute(
        "SELECT record FROM jobs WHERE (id = ?1 OR first_id = ?1) "
        "AND (?2 IS NULL OR number < (SELECT number FROM jobs WHERE id = ?2)) ORDER BY number",
        (first_run(tx, job_id), before),
    )
    return [load(tx, record) for (record,) in rows]


def running(tx: Transaction) -> Counter[str]:
    """How many jobs run in each queue."""
    rows = tx.db.execute(
        f"SELECT queue, count(*) FROM jobs WHERE {UNFINISHED} AND state = 'running' GROUP BY queue"
    )
    return Counter(dict(rows))


def unfinished(tx: Transaction) -> list[tuple[Job, str | None]]:
    """Each with the boot in which it started, if it has."""
    rows = tx.db.execute(f"SELECT record, boot_id FROM jobs WHERE {UNFINISHED}")
    return [(load(tx, record), boot_id) for record, boot_id in rows]


def has_schedules(tx: Transaction) -> bool:
    return bool(tx.value("SELECT 1 FROM schedules"))


def unread(tx: Transaction, owner: str, after: int, but: Collection[str]) -> wire.InboxPage:
    jobs: list[Job] = []
    rows = tx.db.execute(
        "SELECT id, unread_seq, record FROM jobs WHERE owner = ? AND unread_seq > ? "
        "ORDER BY unread_seq",
        (owner, after),
    )
    for job_id, seq, record in rows:
        if job_id not in but:
            jobs.append(load(tx, record))
        if len(jobs) == _INBOX_PAGE:
            return wire.InboxPage(jobs, next=seq)
    return wire.InboxPage(jobs, next=None)


def peek_unread(
    tx: Transaction, owner: str, op: wire.PeekInbox, hidden: Iterable[str]
) -> InboxHead:
    unread = "FROM jobs WHERE owner = ?1 AND unread_seq IS NOT NULL"
    named = "FROM json_each(?2) CROSS JOIN jobs ON jobs.id = value WHERE +owner = ?1 AND unread_seq"
    but = {*op.but, *hidden}
    total = tx.value(
        f"SELECT (SELECT count(*) {unread}) - (SELECT count(*) {named})", owner, json.dumps([*but])
    )
    if not total:
        return InboxHead([], 0)
    records: dict[str, str] = {}
    for job_id, record in chain(
        tx.db.execute(f"SELECT jobs.id, record {named}", (owner, json.dumps([op.first]))),
        tx.db.execute(f"SELECT id, record {unread} ORDER BY unread_seq", (owner,)),
    ):
        if len(records) == op.limit:
            break
        if job_id not in but:
            records[job_id] = record
    return InboxHead([load(tx, record) for record in records.values()], total)


def needing_input(tx: Transaction, owner: str) -> list[Job]:
    rows = tx.db.execute(
        f"SELECT record FROM jobs INDEXED BY jobs_unfinished WHERE {UNFINISHED} "
        "AND state = 'running' AND owner = ? AND json_extract(record, '$.needs_input') "
        "ORDER BY number",
        (owner,),
    )
    return [load(tx, record) for (record,) in rows]


def events_after(tx: Transaction, since: int) -> list[Event]:
    """The next page of the log: at least one event, if there is any."""
    if since < (oldest := tx.value("SELECT cleaned_seq FROM store")):
        raise CursorInvalid(
            f"The events after {since} were cleaned away, up to {oldest}. List the jobs to catch "
            f"up, and go on from {oldest}."
        )
    events, size = [], 0
    rows = tx.db.execute(
        "SELECT seq, type, at, record FROM events WHERE seq > ? ORDER BY seq", (since,)
    )
    for seq, kind, at, record in rows:
        events.append(Event(tx.store_id, seq, kind, at, load(tx, record)))
        size += len(record)
        if size >= _REPLAY_PAGE_BYTES:
            break
    return events
