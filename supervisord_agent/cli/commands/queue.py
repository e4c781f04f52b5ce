"""`sva queue`: list, make, resize and pause queues, and reorder their jobs."""

import click

from supervisord_agent_client import Client, Queue

from ..completion import queue_names
from ..display import render
from ..display.printing import print_result
from ..options import ListByDefault, WithClient, id_argument

_name_argument = click.argument("name", default="default", shell_complete=queue_names)


@click.group(cls=ListByDefault)
def queue() -> None:
    """List, make, resize and pause queues, and reorder jobs.

    A queue limits how many of its jobs run at once. Jobs with no --queue are in `default`.

    \b
      sva queue set heavy --slots 2       make the queue, or resize it
      sva start --queue heavy -- make     put a job in it
      sva queue priority ID 10            move a queued job ahead
      sva queue pause heavy               start nothing more from it
    """


@queue.command("list", cls=WithClient)
def list_queues(client: Client) -> None:
    """List the queues. Plain `sva queue` does too."""
    queues = client.queues()
    render.print_listing(queues, map(_row, queues))


@queue.command("set", cls=WithClient)
@_name_argument
@click.option("--slots", type=int, required=True, metavar="N", help="How many jobs run at once.")
def set_queue(client: Client, name: str, slots: int) -> None:
    """Make a queue, or change how many of its jobs run at once.

    NAME is `default` if you give none. The change takes effect now, and outlasts a restart. It
    overrides the settings file until `sva queue reset`. Fewer slots stop no running job. The
    setting max_running (256 by default) still limits all queues together.
    """
    _print_queue(client.set_queue(name, slots))


@queue.command(cls=WithClient)
@_name_argument
def reset(client: Client, name: str) -> None:
    """Undo `set`: go back to the settings, or remove the queue.

    A queue that the settings file lacks takes no new jobs, and runs those it has one at a time.
    """
    left = client.reset_queue(name)
    rows = [] if left is None else [_row(left)]
    render.print_listing(left, rows, if_none=f"There is now no queue {name!r}.")


# Without this setting, click would take a negative number for a flag.
@queue.command(cls=WithClient, context_settings={"ignore_unknown_options": True})
@id_argument
@click.argument("priority", type=int)
def priority(client: Client, id: str, priority: int) -> None:
    """Change a queued job's priority. Higher starts sooner.

    ID is a job's id or name. PRIORITY is a whole number, and can be negative. Jobs have 0 unless
    they were given another. Among equals, the job that has waited longest starts first.
    """
    job = client.set_priority(id, priority)
    print_result(job, f"job {job.id} has priority {job.priority}.")


@queue.command(cls=WithClient)
@_name_argument
def pause(client: Client, name: str) -> None:
    """Start nothing more from a queue. Its running jobs go on.

    To freeze a running job, use `sva pause`.
    """
    _print_queue(client.pause_queue(name))


@queue.command(cls=WithClient)
@_name_argument
def resume(client: Client, name: str) -> None:
    """Let a paused queue start jobs again."""
    _print_queue(client.resume_queue(name))


def _print_queue(each: Queue) -> None:
    render.print_listing(each, [_row(each)])


def _row(each: Queue) -> dict[str, object]:
    return {
        "QUEUE": each.name,
        "STATE": "paused" if each.paused else "open",
        "SLOTS": each.slots,
        "RUNNING": each.running,
        "QUEUED": each.queued,
        "NOTE": "slots from `sva queue set`" if each.overridden else "",
    }
