"""`sva relay` on each box, and `sva fleet` wherever the boxes are looked after."""

from dataclasses import asdict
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
    from supervisord_agent_client.fleet import BoxReport, Fleet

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
    chosen = _config_if(relay, options)
    return None if chosen is None else chosen.flags()


def options_to_remember(relay: bool, **options: Any) -> dict[str, Any] | None:
    """What `sva daemon --relay` keeps in the home. The paths in its URL are absolute."""
    if (chosen := _config_if(relay, options)) is None:
        return None
    chosen.address.connect_options()  # Fail now if a file cannot be read.
    return options | {"url": chosen.address.url()}


def _config_if(relay: bool, options: dict[str, Any]) -> "RelayConfig | None":
    if relay:
        return relay_config(**options)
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
@click.option("--remembered", is_flag=True, hidden=True, help="The home's daemon is starting it.")
def relay(home: str | None, remembered: bool, **options: Any) -> None:
    """Connect this box to a fleet, through NATS.

    It sends every event once and in order, and keeps trying through any outage. It runs until TERM
    or Ctrl-C, and starts the daemon whenever none runs.
    """
    require_linux()
    from supervisord_agent.files import relay_settings

    settings = relay_settings.read(Home(home)) if remembered else None
    configured = relay_config(**(settings.options if settings else options))
    from supervisord_agent.remote.relay import run

    run(Home(home), configured, settings.origin if settings else None)


@click.group(cls=ListByDefault)
def fleet() -> None:
    """List, add and remove a fleet's boxes, or set up its NATS server."""


@fleet.command("list")
@nats_option
@json_option
def list_boxes(url: str | None) -> None:
    """List the boxes, each as it last reported."""
    with _open(url) as servers:
        reports = servers.boxes()
    render.print_listing(reports, map(_row, reports), "no box has reported yet.")


def _open(url: str | None, signing_key: str | None = None) -> "Fleet":
    if url is None:
        raise click.UsageError("Name the fleet's server with --nats URL, or set SVA_NATS.")
    from supervisord_agent_client.fleet import Fleet

    return Fleet(url, patience=10, signing_key=signing_key)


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


_box_options = combined(
    click.argument("box"),
    nats_option,
    click.option(
        "--signing-key",
        metavar="FILE",
        envvar="SVA_SIGNING_KEY",
        required=True,
        help="The signing.key that `sva fleet config` wrote. [default: $SVA_SIGNING_KEY]",
    ),
    json_option,
)


@fleet.command()
@_box_options
def add(box: str, url: str | None, signing_key: str) -> None:
    """Let a box in, and print the URL for its relay.

    The URL holds the box's credentials. Until the box is removed, this prints the same again.
    """
    with _open(url, signing_key) as servers:
        login = servers.add_box(box)
    print_result(asdict(login), login.url)


@fleet.command()
@_box_options
def remove(box: str, url: str | None, signing_key: str) -> None:
    """Drop a box's connection, and void its credentials. Its events stay."""
    with _open(url, signing_key) as servers:
        removed = servers.remove_box(box)
    text = f"Removed the box {box}." if removed else f"The fleet has no box {box}."
    print_result({"box": box, "removed": removed}, text)


@fleet.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.argument("boxes", nargs=-1)
@click.option("--upgrade", is_flag=True, help="Convert a folder of sva 0.3.0. Passwords change.")
@json_option
def config(folder: Path, boxes: tuple[str, ...], upgrade: bool) -> None:
    """Write a nats-server configuration, and the fleet's keys.

    Each box that you name gets an account, and a file in FOLDER/passwords. Once the server runs,
    `sva fleet add` and `sva fleet remove` need no restart.
    """
    from supervisord_agent.remote import server_config

    names = server_config.write(folder, boxes, upgrade)
    text = (
        f"Wrote {folder}/server.conf for {phrases.counted(len(names), 'box', 'es')}. Passwords "
        f"are in {folder}/passwords. Start or restart nats-server in {folder}. It must be "
        f"2.10.27, 2.11.1 or later. {folder}/signing.key adds and removes boxes: keep it safe."
    )
    note = ""
    if upgrade and not server_config.streams_of(folder).exists():
        note = "the streams are not carried over yet. Follow docs/fleet.md#upgrading-a-fleet."
    print_result({"boxes": names}, text, note=note)
