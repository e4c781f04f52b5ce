"""The idle check when no daemon answers: the database, corrected by the jobs' folders."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import assert_never

from supervisord_agent.files import relay_cursor
from supervisord_agent.files.formats import ExitRecord
from supervisord_agent.files.job_folder import JobFolder, folder_names, folders_with_sockets
from supervisord_agent.files.observe import homeless_tasks, observe, shell_of
from supervisord_agent.rules import restarts, states
from supervisord_agent.rules.recovery import Verdict, judge
from supervisord_agent.store import activity, database
from supervisord_agent.store.activity import Activity
from supervisord_agent.system.clock import timestamp
from supervisord_agent.system.processes import BOOT_ID
from supervisord_agent_client import Idle, Job, StorageError
from supervisord_agent_client.home import Home

from . import leftovers
from .survey import count_unrelayed, decide

_KEEPER_TIMEOUT = 1.0


def cannot_tell(home: Home, why: str) -> StorageError:
    return StorageError(f"Cannot tell whether {home} is idle: {why}.")


@contextmanager
def read_database(home: Home) -> Iterator[sqlite3.Connection]:
    home.database.stat()
    with closing(database.open_read_only(home)) as stored:
        version = database.check_version(stored, home)
        if version == 0 and any(folder_names(str(home))):
            raise cannot_tell(home, "its database is empty. `sva doctor` says what to do")
        with database.snapshot(stored, version) as db:  # In case a daemon is starting.
            yield db


def check(home: Home, strict: bool, quiet: float) -> Idle:
    """This changes nothing, and raises if it cannot be sure."""
    with read_database(home) as db:
        jobs = activity.measure(db)
        jobs.unrelayed = count_unrelayed(db, str(home))
        running = activity.running_jobs(db)
    alive = set()
    for job, boot_id, awaited, awaited_anyhow in running:
        folder = JobFolder(str(home), job.id, job.attempt)
        if _runs(home, folder, this_boot=boot_id == BOOT_ID):
            alive.add(folder.name)
        else:
            exit_record = folder.read_exit()
            _count_as_ended(jobs, job, exit_record, awaited)
            if awaited_anyhow and not job.restart:
                jobs.startable.count += 1
            if exit_record and not job.is_service and _awaits_relay(home, exit_record):
                jobs.unrelayed += 1
    jobs.running.count += sum(
        os.path.basename(task["socket"]) not in alive for task in homeless_tasks(str(home))
    )
    # Look for live jobs that the database lacks. Each has a socket, even if its keeper died.
    for folder in folders_with_sockets(str(home)):
        if folder.name not in alive and _marker_is_live(folder) and not folder.read_exit():
            raise cannot_tell(
                home,
                f"job {folder.job_id} has a live marker, but the database does not have it "
                "running. Ask again, and if it stays so, look at that job's process",
            )
    # Last, so that a job which has ended meanwhile counts either as running or here.
    return decide(jobs, leftovers.find(str(home)), str(home), strict, quiet)


def _awaits_relay(home: Home, exit_record: ExitRecord) -> bool:
    relay = relay_cursor.read(str(home))
    return relay is not None and exit_record["finished_at"] > timestamp(-relay.keep_awake)


def _count_as_ended(
    found: Activity, job: Job, exit_record: ExitRecord | None, awaited: bool
) -> None:
    """Correct the counts for a job that has ended, though no daemon has recorded that."""
    if job.is_service:
        comes_back = restarts.is_restarted(job, exit_record) if exit_record else job.restart
        if not comes_back:
            found.services.remove(job)
        return
    found.running.remove(job)
    if exit_record is not None:
        found.last_finished = max(found.last_finished, exit_record["finished_at"])
        if exit_record["finished_at"] > timestamp(-found.grace):
            found.unread.add(job)
        state = states.outcome(job, exit_record)[0]
        if states.is_retried(job, state):
            found.startable.add(job)
        elif awaited and state == "succeeded":
            found.startable.count += 1


def _marker_is_live(folder: JobFolder) -> bool:
    return folder.marker_is_locked() or shell_of(folder.read_marker()) is not None


def _runs(home: Home, folder: JobFolder, this_boot: bool) -> bool:
    """Whether the job is still alive, by the verdict that a new daemon would reach."""
    match verdict := judge(observe(folder), this_boot):
        case Verdict.FINISH | Verdict.CANCEL:
            return False
        case Verdict.START:
            return True
        case Verdict.ADOPT:
            if _marker_is_live(folder):
                return True
            # If the job's folder was deleted, only its keeper knows whether it has ended.
            return (leftovers.greeting_of(folder, _KEEPER_TIMEOUT) or {}).get("type") != "ended"
        case Verdict.LOSE:
            if this_boot and folder.read_marker() is None:
                raise cannot_tell(
                    home,
                    f"the database has job {folder.job_id} running, but its marker is gone. "
                    "Start the daemon (`sva list` does), which will settle it",
                )
            return _marker_is_live(folder)  # Its shell lives on until a daemon kills it.
        case _:
            assert_never(verdict)
