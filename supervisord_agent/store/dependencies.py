"""The jobs that wait for other jobs. A row of `dependencies` is one wait that has not ended.

A job in `after` must succeed or, if it is a service, become ready. One in `after_any` must end.
"""

from supervisord_agent_client import Invalid, Job, NotFound
from supervisord_agent_client.protocol import wire

from . import queries
from .writer import Transaction

WAIT = "FROM dependencies WHERE after_id = ? AND job_id = ?"
_MOST_NAMED = 3


def is_met(earlier: Job, however_it_ends: bool, strict: bool) -> bool:
    """Whether a job that waits for this one may start."""
    if however_it_ends:
        return earlier.done
    if earlier.is_service and (earlier.ready_when or not earlier.done):
        return earlier.ready
    return earlier.ok and not (strict and earlier.broken_stages)


def look_up(
    tx: Transaction, owner: str, spec: wire.JobSpec
) -> tuple[list[str], list[str], list[Job]]:
    """A new job's `after` and `after_any` as ids, and the jobs that keep it from starting."""
    after, after_any = _find(tx, owner, spec, "after"), _find(tx, owner, spec, "after_any")
    for job in after.values():
        if job.id in after_any:
            raise Invalid(f"Job {job.id} is in `after` and in `after_any`. Keep one.", job.id)
        if job.is_service and not (job.done or job.ready or job.ready_when):
            raise Invalid(
                f"Job {job.id} in `after` is the service {job.name!r}, which does not say when it "
                f"is ready. Run `sva ready --port PORT {job.id}` first, or start the service with "
                "ready_port, ready_http or ready_log (as flags, --ready-port and so on).",
                job.id,
            )
    awaited = (after | after_any).values()
    blockers = [job for job in awaited if not is_met(job, job.id in after_any, spec.strict_after)]
    return list(after), list(after_any), blockers


def _find(tx: Transaction, owner: str, spec: wire.JobSpec, option: str) -> dict[str, Job]:
    try:
        return {job.id: job for job in queries.find_all(tx, owner, getattr(spec, option))}
    except NotFound as error:
        raise NotFound(f"A job in `{option}` is unknown. {error}") from None


def waiting_for(tx: Transaction, job_id: str) -> list[Job]:
    if not tx.memory.queued.total():
        return []
    waits = "SELECT job_id FROM dependencies JOIN waiting USING (job_id) WHERE after_id = ?"
    rows = tx.db.execute(f"{waits} ORDER BY position", (job_id,))
    return [queries.by_id(tx, later) for (later,) in rows]


def release(tx: Transaction, earlier: Job) -> list[Job]:
    """End the waits for this job that it has met. Returns the jobs that still wait for it."""
    still_waiting = []
    for later in waiting_for(tx, earlier.id):
        strict = bool(earlier.broken_stages) and queries.spec_of(tx, later).strict_after
        if is_met(earlier, earlier.id in later.after_any, strict):
            tx.db.execute(f"DELETE {WAIT}", (earlier.id, later.id))
            tx.db.execute("UPDATE waiting SET blockers = blockers - 1 WHERE job_id = ?", [later.id])
        else:
            still_waiting.append(later)
    return still_waiting


def explain(tx: Transaction, job: Job) -> str:
    """What the job awaits of other jobs, as in "the success of jq4n8w2c0e". May be empty."""
    awaited: dict[str, list[str]] = {"success": [], "readiness": [], "end": []}
    for earlier_id in job.after + job.after_any:
        if tx.value(f"SELECT 1 {WAIT}", earlier_id, job.id):
            earlier = queries.by_id(tx, earlier_id)
            outcome = "readiness" if earlier.is_service else "success"
            label = f"{earlier.name} ({earlier_id})" if earlier.name else earlier_id
            awaited["end" if earlier_id in job.after_any else outcome].append(label)
    return " and ".join(f"the {what} of {_some(jobs)}" for what, jobs in awaited.items() if jobs)


def _some(labels: list[str]) -> str:
    more = len(labels) - _MOST_NAMED
    return ", ".join(labels[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")


# After a restart. The new job stands in for the old one.


def never_met(tx: Transaction, job: Job) -> list[Job]:
    """The jobs that kept this one from starting, unless a restart of theirs has made up for it."""
    if job.started_at is not None or job.attempt > 1:
        return []
    unmet, strict = [], queries.spec_of(tx, job).strict_after
    for earlier_id in job.after + job.after_any:
        runs = queries.runs_of(tx, earlier_id)
        if not any(is_met(run, earlier_id in job.after_any, strict) for run in runs):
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
