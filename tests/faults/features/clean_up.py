"""Clean-up, by age and by size, while jobs run."""

import os
import time
from bisect import bisect_right
from contextlib import suppress

import psutil

from supervisord_agent_client.home import Home

from .. import actors
from ..evidence import Violation, seconds
from ..journal import note
from . import slow_runs


def sweeper(root, limits):
    """Clean up once, and note what was there before and after."""
    home = Home()
    with actors.connect(home) as sva:
        before = {"seq": sva.status().seq, "with_keepers": _names(home, "keepers")}
        asked = time.time()
        deleted = sva.clean(**limits).jobs
        answered = time.time()
        after = {
            "folders": _names(home, "jobs"),
            "with_processes": list(_jobs_with_processes()),
            "oldest_cursor": sva.status().oldest_cursor,
        }
    sweep = {"limits": limits, "asked": asked, "answered": answered, "deleted": deleted}
    note(f"{root}/sweeps", **sweep, **before, **after)


def _names(home, folder):
    return [path.name for path in home.path.glob(f"{folder}/*")]


def _jobs_with_processes():
    for process in psutil.Process(os.getppid()).children(recursive=True):
        with suppress(psutil.Error):
            is_kept = psutil.Process(process.ppid()).name() == "sva-keeper"
            if is_kept and (job_id := process.environ().get("SVA_JOB_ID")):
                yield job_id


def check(evidence):
    cases = [case for case in evidence.cases.values() if case.history]
    yield from _folders_kept(evidence.sweeps, cases)
    yield from _events_kept(evidence.sweeps, evidence.events)
    by_id = {case.job.id: case for case in cases}
    read_until = slow_runs.read_until(evidence)
    for sweep in evidence.sweeps.notes:
        for job_id in set(sweep["deleted"]) & set(sweep["with_processes"]):
            yield Violation("early clean-up", f"{job_id} still had a process")
        # The daemon takes a moment to see that a reader has been killed.
        being_read = {job_id for job_id, end in read_until.items() if end + 10 > sweep["asked"]}
        yield from _removed(sweep, by_id, being_read)
    for owner, order in evidence.orders:
        if (owner, order.key) not in evidence.keys:
            yield Violation("forgotten key", f"{owner} could start {order.key} again")


def count(evidence):
    cases = evidence.cases.values()
    return {
        "clean-ups": len(evidence.sweeps.notes),
        "jobs cleaned up": sum(bool(c.marks) and not os.path.exists(c.job.dir) for c in cases),
        "events cleaned up": evidence.last_deleted_event,
    }


def _folders_kept(sweeps, cases):
    """An attempt's folder is there from its first mark until a sweep may delete it."""
    times = [sweep["answered"] for sweep in sweeps.notes]
    listings = [set(sweep["folders"]) for sweep in sweeps.notes]
    for case in cases:
        for mark in (mark for mark in case.marks if mark.what == "started"):
            name = case.folder_name(mark.attempt)
            end = _first_that_may_delete(sweeps, case, mark.attempt)
            if any(
                name not in listing for listing in listings[bisect_right(times, mark.time) : end]
            ):
                yield Violation("early clean-up", f"{name} was unfinished or too young: {case}")


def _first_that_may_delete(sweeps, case, attempt):
    """Before its job ends, an attempt goes only to make room, and once two newer ones exist."""
    first = sweeps.first_that_may_delete(case.job)
    requeued = [event.at for event in case.history[1:] if event.type == "job.queued"]
    if attempt < len(requeued):
        for index, sweep in enumerate(sweeps.notes[:first]):
            if "max_disk" in sweep["limits"] and sweep["answered"] >= requeued[attempt]:
                return index
    return first


def _events_kept(sweeps, events):
    """Events go by their age, and never to make room."""
    cutoff = 0
    for sweep in sweeps.notes:
        last = sweep["oldest_cursor"]
        if (retention := sweep["limits"].get("retention")) is not None:
            cutoff = max(cutoff, sweep["answered"] - retention)
            if last < sweep["seq"] and events[last].at < sweep["asked"] - retention:
                yield Violation("missed clean-up", f"event {last + 1} outlived {sweep['limits']}")
        if last and events[last - 1].at > cutoff:
            yield Violation("early clean-up", f"event {last} is gone after {sweep['limits']}")


def _removed(sweep, by_id, being_read):
    """A sweep answers only for the jobs that had finished, and lost their keeper, before it."""
    limits, left = sweep["limits"], _job_ids(sweep["folders"]) & by_id.keys()
    spared = _job_ids(sweep["with_keepers"]) | being_read
    finished = [by_id[i].job for i in left - spared if by_id[i].history[-1].seq <= sweep["seq"]]
    if "retention" in limits:
        for job in finished:
            if seconds(job.finished_at) < sweep["asked"] - limits["retention"]:
                yield Violation("missed clean-up", f"{job.id} outlived a sweep with {limits}")
    elif (size := sum(job.output_bytes for job in finished)) > limits["max_disk"]:
        yield Violation("missed clean-up", f"{size} bytes of output outlived a sweep with {limits}")
    for job_id in by_id.keys() & sweep["deleted"]:
        if job_id in left:
            yield Violation("missed clean-up", f"{job_id} was reported as deleted, and is not")


def _job_ids(folder_names):
    return {name.partition(".")[0] for name in folder_names}
