"""The jobs that wait for other jobs. A row of `dependencies` is one wait that has not ended.

A job in `after` must succeed or, if it is a service, become ready. One in `after_any` must end.
"""

from collections.abc import Iterable
from typing import NamedTuple

from supervisord_agent_client import Invalid, Job, NotFound
from supervisord_agent_client.protocol import wire

from . import queries
from .writer import Transaction

_MOST_NAMED = 3


class Earlier(NamedTuple):
    """The jobs that a new job comes after."""

    after: list[Job]
    after_any: list[Job]

    def blockers(self) -> list[Job]:
        """Those that keep it from starting now, or for ever."""
        unmet = [job for job in self.after if not is_met(job)]
        return unmet + [job for job in self.after_any if not job.done]


def is_met(earlier: Job) -> bool:
    """Whether a job that has this one in its `after` may start."""
    if earlier.is_service and (earlier.ready_when or not earlier.done):
        return earlier.ready
    return earlier.ok


def look_up(tx: Transaction, owner: str, spec: wire.JobSpec) -> Earlier:
    if not (spec.after or spec.after_any):
        return Earlier([], [])
    found = Earlier(_find(tx, owner, spec, "after"), _find(tx, owner, spec, "after_any"))
    however_they_end = {job.id for job in found.after_any}
    for job in found.after:
        if job.id in however_they_end:
            raise Invalid(f"Job {job.id} is in `after` and in `after_any`. Keep one.", job.id)
        if job.is_service and not (job.done or job.ready or job.ready_when):
            raise Invalid(
                f"Job {job.id} in `after` is the service {job.name!r}, which does not say when it "
                f"is ready. Run `sva ready --port PORT {job.id}` first, or start the service with "
                "ready_port, ready_http or ready_log (as flags, --ready-port and so on).",
                job.id,
            )
    return found


def _find(tx: Transaction, owner: str, spec: wire.JobSpec, option: str) -> list[Job]:
    try:
        found = queries.find_all(tx, owner, getattr(spec, option))
    except NotFound as error:
        raise NotFound(f"A job in `{option}` is unknown. {error}") from None
    return list({job.id: job for job in found}.values())


def add(tx: Transaction, job: Job, blockers: list[Job]) -> None:
    pairs = [(earlier.id, job.id) for earlier in blockers]
    tx.db.executemany("INSERT INTO dependencies VALUES (?, ?)", pairs)


def waiting_for(tx: Transaction, job_id: str) -> list[Job]:
    if not tx.memory.queued:
        return []
    rows = tx.db.execute(
        "SELECT job_id FROM dependencies JOIN waiting USING (job_id) WHERE after_id = ? "
        "ORDER BY position",
        (job_id,),
    )
    return [queries.by_id(tx, dependant) for (dependant,) in rows]


def unblock(tx: Transaction, later: Job, earlier_id: str) -> None:
    forget(tx, later, [earlier_id])
    tx.db.execute("UPDATE waiting SET blockers = blockers - 1 WHERE job_id = ?", (later.id,))


def forget(tx: Transaction, later: Job, earlier_ids: Iterable[str]) -> None:
    tx.db.executemany(
        "DELETE FROM dependencies WHERE after_id = ? AND job_id = ?",
        [(earlier, later.id) for earlier in earlier_ids],
    )


def explain(tx: Transaction, job: Job) -> str:
    """What the job awaits of other jobs, as in "the success of jq4n8w2c0e". May be empty."""
    awaited: dict[str, list[str]] = {"success": [], "readiness": [], "end": []}
    for earlier_id in job.after + job.after_any:
        wait = "SELECT 1 FROM dependencies WHERE after_id = ? AND job_id = ?"
        if not tx.value(wait, earlier_id, job.id):
            continue
        if earlier_id in job.after_any:
            awaited["end"].append(earlier_id)
        else:
            is_service = queries.by_id(tx, earlier_id).is_service
            awaited["readiness" if is_service else "success"].append(earlier_id)
    return " and ".join(f"the {what} of {_some(tx, ids)}" for what, ids in awaited.items() if ids)


def _some(tx: Transaction, ids: list[str]) -> str:
    more = len(ids) - _MOST_NAMED
    return queries.names_of(tx, ids[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")


# After a restart. The new job stands in for the old one.


def never_met(tx: Transaction, job: Job) -> list[Job]:
    """The jobs that kept this one from starting, unless a restart of theirs has made up for it."""
    if job.started_at is not None or job.attempt > 1:
        return []
    unmet = []
    for earlier_id in job.after + job.after_any:
        runs = queries.runs_of(tx, earlier_id)
        if runs and not any(is_met(run) if earlier_id in job.after else run.done for run in runs):
            unmet += [run for run in runs if run.id == earlier_id]
    return unmet


def skipped_because_of(tx: Transaction, new: Job) -> list[Job]:
    """The owner's jobs that a run before `new` caused to be skipped, directly or not, in order.

    It goes by the jobs that are older than `new`, so asking again gives the same answer.
    """
    runs = queries.runs_of(tx, new.id)
    causes, found = {run.id for run in runs}, []
    for job in tx.jobs(
        "WHERE owner = ? AND state = 'skipped' AND number BETWEEN "
        "(SELECT number FROM jobs WHERE id = ?) AND (SELECT number - 1 FROM jobs WHERE id = ?) "
        "ORDER BY number",
        *(new.owner, runs[0].id, new.id),
    ):
        if causes.intersection(job.after):
            causes.add(job.id)
            if queries.runs_of(tx, job.id, before=new.id)[-1].id == job.id:
                found.append(job)
    return found


def stand_ins(tx: Transaction, job: Job) -> tuple[list[str], list[str]]:
    """Its `after` and `after_any`, with the newest run in place of each job."""

    def newest(job_id: str) -> str:
        return runs[-1].id if (runs := queries.runs_of(tx, job_id)) else job_id

    return list(map(newest, job.after)), list(map(newest, job.after_any))
