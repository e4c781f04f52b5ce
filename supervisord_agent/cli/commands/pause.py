"""`sva pause` and `sva resume`."""

from collections.abc import Callable

import click

from supervisord_agent_client import Client, Invalid, Job
from supervisord_agent_client.text import one_line

from ..completion import ids_argument
from ..display import phrases
from ..display.printing import print_result, report
from ..exit_codes import SVA_FAILED
from ..options import with_client_and_json


@click.command()
@ids_argument
@with_client_and_json
def pause(client: Client, ids: tuple[str, ...], as_json: bool) -> int:
    """Freeze running jobs, and their time limits, until `sva resume`.

    Each ID is a job's id or name. Every process of the job is stopped. The job keeps its memory
    and its slot, and still counts as busy for `sva idle`. In --json, its state stays `running` and
    `paused` is true. You can cancel a paused job.

    To keep queued jobs from starting, use `sva queue pause`.
    """
    return _for_each(client, ids, client.pause, as_json)


@click.command()
@ids_argument
@with_client_and_json
def resume(client: Client, ids: tuple[str, ...], as_json: bool) -> int:
    """Let paused jobs go on from where they stopped.

    Each ID is a job's id or name. A job that is not paused is left as it is.

    For a paused queue, use `sva queue resume`.
    """
    return _for_each(client, ids, client.resume, as_json)


def _for_each(
    client: Client, ids: tuple[str, ...], act: Callable[[str], Job], as_json: bool
) -> int:
    """A typo changes nothing. A job that refuses does not keep the others from changing."""
    exit_code = 0
    for job_id in [client.get(each).id for each in ids]:
        try:
            job = act(job_id)
        except Invalid as refusal:
            report(refusal, as_json)
            exit_code = SVA_FAILED
        else:
            print_result(job, as_json, one_line(phrases.summary(job)))
    return exit_code
