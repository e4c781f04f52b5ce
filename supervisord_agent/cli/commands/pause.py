"""`sva pause` and `sva resume`."""

from collections.abc import Callable

import click

from supervisord_agent_client import Client, Job
from supervisord_agent_client.text import one_line

from ..display import phrases
from ..display.printing import print_result
from ..options import with_client_and_json
from ..selection import RUNNING, Selection, for_each, selects_jobs, tell_none


@click.command()
@selects_jobs(changes=True)
@with_client_and_json
def pause(client: Client, selection: Selection, as_json: bool) -> int:
    """Freeze running jobs, and their time limits, until `sva resume`.

    Every process of the job is stopped. The job keeps its memory and its slot, and still counts as
    busy for `sva idle`. In --json, its state stays `running` and `paused` is true. You can cancel
    a paused job.

    To keep queued jobs from starting, use `sva queue pause`.
    """
    if not (jobs := selection.jobs(client, RUNNING)):
        tell_none(selection, "running")
    return _change(jobs, client.pause, as_json)


@click.command()
@selects_jobs(changes=True)
@with_client_and_json
def resume(client: Client, selection: Selection, as_json: bool) -> int:
    """Let paused jobs go on from where they stopped.

    For a paused queue, use `sva queue resume`.
    """
    jobs = [job for job in selection.jobs(client, RUNNING) if job.paused or selection.ids]
    if not jobs:
        tell_none(selection, "paused")
    return _change(jobs, client.resume, as_json)


def _change(jobs: list[Job], change: Callable[[str], Job], as_json: bool) -> int:
    def change_one(old: Job) -> None:
        job = change(old.id)
        has_resumed = old.paused and not (job.paused or job.done)
        line = f"job {phrases.label(job)} goes on." if has_resumed else phrases.named_summary(job)
        print_result(job, as_json, one_line(line))

    return for_each(jobs, change_one, as_json)
