"""`sva relay` on each box, and `sva fleet` wherever the boxes are looked after."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from supervisord_agent.cli.display import phrases, render
from supervisord_agent.cli.display.printing import print_result
from supervisord_agent.cli.options import ListByDefault, home_option, json_option
from supervisord_agent.cli.relay_options import nats_option, relay_config, relay_options
from supervisord_agent_client.home import Home
from supervisord_agent_client.platforms import require_linux
from supervisord_agent_client.text import one_line

if TYPE_CHECKING:
    from supervisord_agent_client.fleet import BoxReport


@click.command()
@relay_options
@home_option
def relay(home: str | None, **options: Any) -> None:
    """Connect this box to a fleet, through NATS.

    It sends every event once and in order, and keeps trying through any outage. It runs until TERM
    or Ctrl-C, and starts the daemon whenever none runs.
    """
    require_linux()
    configured = relay_config(**options)
    from supervisord_agent.remote.relay import run

    run(Home(home), configured)


@click.group(cls=ListByDefault)
def fleet() -> None:
    """List a fleet's boxes, or set up its NATS server."""


@fleet.command("list")
@nats_option
@json_option
def list_boxes(url: str | None, as_json: bool) -> None:
    """List the boxes, each as it last reported."""
    if url is None:
        raise click.UsageError("Name the fleet's server with --nats URL, or set SVA_NATS.")
    from supervisord_agent_client.fleet import Fleet

    with Fleet(url, patience=10) as servers:
        reports = servers.boxes()
    render.print_listing(reports, as_json, map(_row, reports), "no box has reported yet.")


def _row(report: "BoxReport") -> dict[str, object]:
    idle = report.idle
    return {
        "BOX": report.box,
        "STATE": "idle" if idle.idle else "busy",
        "RUNNING": idle.running,
        "QUEUED": idle.queued,
        "UNREAD": idle.unread,
        "SERVICES": idle.services,
        "NEXT DUE": idle.next_due and phrases.utc(idle.next_due),
        "REPORTED": _ago(report.at),
    }


def _ago(moment: str) -> str:
    try:
        return phrases.since(moment)
    except (ValueError, TypeError):  # One box's bad report must not hide the others.
        return moment


@fleet.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.argument("boxes", nargs=-1)
@json_option
def config(folder: Path, boxes: tuple[str, ...], as_json: bool) -> None:
    """Write a nats-server configuration, or add boxes to one.

    Each box gets a password and an account, in which it can speak only for itself. To remove a
    box, delete its file in FOLDER/passwords and run this again.
    """
    from supervisord_agent.remote import server_config

    names = server_config.write(folder, boxes)
    text = (
        f"Wrote {folder}/server.conf for {phrases.counted(len(names), 'box', 'es')}. Passwords "
        f"are in {folder}/passwords. Start or restart nats-server in {folder}. It must be "
        "2.10.27, 2.11.1 or later."
    )
    print_result({"boxes": names}, as_json, one_line(text))
