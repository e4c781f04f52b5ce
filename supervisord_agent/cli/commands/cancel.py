"""`sva cancel` and `sva signal`."""

from concurrent.futures import Future, ThreadPoolExecutor

import click

from supervisord_agent_client import Client, Job, Unavailable
from supervisord_agent_client.text import one_line

from ..completion import id_argument
from ..display import phrases
from ..display.printing import print_json, print_result, tell
from ..options import grace_option, with_client_and_json
from ..selection import UNFINISHED, WITH_LEFTOVERS, Selection, for_each, selects_jobs, tell_none


@click.command()
@selects_jobs(changes=True)
@grace_option
@click.option(
    "--signal",
    "sig",
    metavar="SIGNAL",
    help="Send this, such as INT, to the main process first. The rest get TERM once it has "
    "exited, or after --grace.",
)
@with_client_and_json
def cancel(
    client: Client, selection: Selection, grace: float, sig: str | None, as_json: bool
) -> int:
    """Stop jobs, with every process that they started.

    --all and the filters select queued and running jobs, services too, and finished jobs that have
    left processes running.
    """
    if not (jobs := selection.jobs(client, UNFINISHED, WITH_LEFTOVERS)):
        tell_none(selection, "unfinished")
    answers = cancel_in_parallel(client, jobs, grace, sig)

    def print_outcome(job: Job) -> None:
        ended = answers[job.id].result()
        summary = phrases.summary if selection.is_one_job else phrases.named_summary
        print_result(ended, as_json, one_line(summary(ended)))

    return for_each(jobs, print_outcome, as_json)


def cancel_in_parallel(
    client: Client, jobs: list[Job], grace: float, sig: str | None = None
) -> dict[str, Future[Job]]:
    """Return each job's pending result, by its id."""
    # Threads let the grace periods overlap. After a Ctrl-C, closing the client ends them.
    pool = ThreadPoolExecutor(max_workers=64)
    answers = {}
    # Queued jobs go first, from the newest, so that the end of one job does not start another.
    for job in sorted(jobs, key=lambda job: (job.state == "queued", job.created_at), reverse=True):
        answers[job.id] = pool.submit(client.cancel, job.id, grace, signal=sig)
        if job.state == "queued" and isinstance(error := answers[job.id].exception(), Unavailable):
            raise error
    return answers


@click.command()
@id_argument
@click.argument("sig", metavar="SIGNAL")
@with_client_and_json
def signal(client: Client, id: str, sig: str, as_json: bool) -> None:
    """Send a signal, such as INT or 10, to a job's process group."""
    job = client.signal(id, sig)
    if as_json:
        print_json(job)
    elif job.done:
        tell(phrases.summary(job))
