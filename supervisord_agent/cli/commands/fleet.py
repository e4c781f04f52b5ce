"""`sva relay` on each box, and `sva fleet` wherever the boxes are looked after."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from supervisord_agent_client.home import Home
from supervisord_agent_client.platforms import require_linux

from ..display import phrases, render
from ..display.printing import print_result
from ..options import DURATION, ListByDefault, combined, home_option, json_option

if TYPE_CHECKING:
    from supervisord_agent.remote.relay import RelayConfig
    from supervisord_agent_client.fleet import BoxReport

nats_option = click.option(
    "--nats",
    "url",
    metavar="URL",
    envvar="SVA_NATS",
    help="The fleet's NATS servers, as nats://USER:PASSWORD@SERVER:PORT. [default: $SVA_NATS]",
)
relay_options = combined(
    nats_option,
    click.option("--box", metavar="NAME", help="This box's name in the fleet."),
    click.option("--control", is_flag=True, help="Let the fleet run commands on this box."),
    click.option("--tails", is_flag=True, help="Send the end of each finished job's output."),
    click.option(
        "--keep-awake",
        type=DURATION,
        default="10m",
        help="How long a result that is not yet relayed keeps the box busy.",
    ),
)


def relay_flags(relay: bool, **options: Any) -> list[str] | None:
    """What the unit of `sva service install --relay` passes to `sva relay`."""
    if relay:
        return relay_config(**options).flags()
    source_of = click.get_current_context().get_parameter_source
    if click.core.ParameterSource.COMMANDLINE in map(source_of, options):
        raise click.UsageError("Some of these options belong to the relay. Give --relay too.")
    return None


def relay_config(url: str | None, box: str | None, **options: Any) -> "RelayConfig":
    if url is None or box is None:
        raise click.UsageError("A relay needs --nats URL and --box NAME.")
    from supervisord_agent.remote.relay import RelayConfig
    from supervisord_agent_client._remote.nats import check_name
    from supervisord_agent_client._remote.nats.address import parse

    return RelayConfig(parse(url, with_box=False), check_name(box), **options)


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
def list_boxes(url: str | None) -> None:
    """List the boxes, each as it last reported."""
    if url is None:
        raise click.UsageError("Name the fleet's server with --nats URL, or set SVA_NATS.")
    from supervisord_agent_client.fleet import Fleet

    with Fleet(url, patience=10) as servers:
        reports = servers.boxes()
    render.print_listing(reports, map(_row, reports), "no box has reported yet.")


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
def config(folder: Path, boxes: tuple[str, ...]) -> None:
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
    print_result({"boxes": names}, text)
