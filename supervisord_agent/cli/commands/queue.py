"""`sva queue`: the queues of the settings."""

import click

from supervisord_agent_client import Client, Queue

from ..completion import queue_names
from ..display import render
from ..display.printing import print_json
from ..options import ListByDefault, json_option, with_client

_name_argument = click.argument("name", default="default", shell_complete=queue_names)


@click.group(cls=ListByDefault)
def queue() -> None:
    """List, pause and resume queues.

    A queue is made in the settings, by `[queues.NAME]` and `slots = N`.
    """


@queue.command("list")
@json_option
@with_client
def list_queues(client: Client, as_json: bool) -> None:
    """List the queues. Plain `sva queue` does too."""
    queues = client.queues()
    if as_json:
        print_json(queues)
    else:
        render.print_table([_row(each) for each in queues])


@queue.command()
@_name_argument
@json_option
@with_client
def pause(client: Client, name: str, as_json: bool) -> None:
    """Start nothing more from a queue. Its running jobs go on."""
    _print(client.pause_queue(name), as_json)


@queue.command()
@_name_argument
@json_option
@with_client
def resume(client: Client, name: str, as_json: bool) -> None:
    """Let a paused queue start jobs again."""
    _print(client.resume_queue(name), as_json)


def _print(changed: Queue, as_json: bool) -> None:
    if as_json:
        print_json(changed)
    else:
        render.print_table([_row(changed)])


def _row(each: Queue) -> dict[str, object]:
    return {
        "QUEUE": each.name,
        "STATE": "paused" if each.paused else "open",
        "SLOTS": each.slots,
        "RUNNING": each.running,
        "QUEUED": each.queued,
    }
