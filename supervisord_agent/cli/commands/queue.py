"""`sva queue`: list, pause and resume the queues that the settings define."""

import click

from supervisord_agent_client import Client, Queue

from ..completion import queue_names
from ..display import render
from ..options import ListByDefault, with_client_and_json

_name_argument = click.argument("name", default="default", shell_complete=queue_names)


@click.group(cls=ListByDefault)
def queue() -> None:
    """List, pause and resume queues.

    A queue is made in the settings, by `[queues.NAME]` and `slots = N`.
    """


@queue.command("list")
@with_client_and_json
def list_queues(client: Client, as_json: bool) -> None:
    """List the queues. Plain `sva queue` does too."""
    queues = client.queues()
    render.print_listing(queues, as_json, map(_row, queues))


@queue.command()
@_name_argument
@with_client_and_json
def pause(client: Client, name: str, as_json: bool) -> None:
    """Start nothing more from a queue. Its running jobs go on."""
    paused = client.pause_queue(name)
    render.print_listing(paused, as_json, [_row(paused)])


@queue.command()
@_name_argument
@with_client_and_json
def resume(client: Client, name: str, as_json: bool) -> None:
    """Let a paused queue start jobs again."""
    resumed = client.resume_queue(name)
    render.print_listing(resumed, as_json, [_row(resumed)])


def _row(each: Queue) -> dict[str, object]:
    return {
        "QUEUE": each.name,
        "STATE": "paused" if each.paused else "open",
        "SLOTS": each.slots,
        "RUNNING": each.running,
        "QUEUED": each.queued,
    }
