"""The commands that start, stop and look after the daemon."""

from typing import Any

import click
import msgspec

from supervisord_agent.settings import parse_retention
from supervisord_agent_client import Client, Unavailable
from supervisord_agent_client.home import Home
from supervisord_agent_client.hosts import choose_route
from supervisord_agent_client.platforms import require_linux
from supervisord_agent_client.units import parse_size

from ..display import phrases, render
from ..display.printing import given, hint, print_result
from ..options import Parsed, WithClient, home_option, owner_option
from .fleet import options_to_remember, relay_options


@click.command(cls=WithClient, without=[owner_option], autostart=False)
def status(client: Client) -> None:
    """Show the daemon's process id, version and endpoints."""
    if not client.daemon_listens():
        start = hint("daemon", "--detach", flags=("home",))
        raise Unavailable(f"{_no_daemon_message(client)} {start} starts one there.")
    found = client.status()
    fields = msgspec.to_builtins(found)
    fields |= {f"endpoints.{name}": at for name, at in fields.pop("endpoints").items()}
    if fields.pop("troubles"):
        fields["troubles"] = [f"cannot {each.what}: {each.cause}" for each in found.troubles]
    print_result(found, *render.field_lines(fields))


@click.command()
@home_option
@click.option("--detach", is_flag=True, help="Serve in the background, unless a daemon does.")
@click.option("--take-over", is_flag=True, help="First stop the daemon that serves now, if any.")
@click.option("--on-demand", is_flag=True, hidden=True, help="A client is starting it.")
@click.option("--upgrade", is_flag=True, hidden=True, help="Take over from an older daemon.")
@click.option(
    "--relay/--no-relay",
    default=None,
    help="From now on, have this home's daemon run `sva relay` with the next options, or not.",
)
@relay_options
def daemon(
    home: str | None,
    detach: bool,
    take_over: bool,
    on_demand: bool,
    upgrade: bool,
    relay: bool | None,
    **for_relay: Any,
) -> None:
    """Serve in the foreground, until TERM or Ctrl-C.

    As a container's first process, it also reaps orphans, and stops every job before it exits.
    """
    require_linux()
    from supervisord_agent.daemon import main
    from supervisord_agent.daemon.identity.home_lock import may_upgrade

    options = options_to_remember(bool(relay), **for_relay)
    if relay is not None:
        main.run_with_relay(Home(home), options, detach=detach, take_over=take_over)
    if upgrade and not may_upgrade(Home(home)):
        return
    main.run(Home(home), detach=detach, take_over=take_over or upgrade, on_demand=on_demand)


@click.command(cls=WithClient, without=[owner_option])
def activate(client: Client) -> None:
    """Let the stored work of a copied home start.

    That is its queued jobs, schedules, retries and restart policies. They also wait for this if
    they were accepted in a sandbox. Check `sva list` first, and cancel what must not run again.
    """
    was_held = client.activate()
    text = "This home's stored work can start." if was_held else "No work was held back."
    print_result({"activated": was_held}, text)


@click.command(cls=WithClient, without=[owner_option], autostart=False)
def shutdown(client: Client) -> None:
    """Stop the daemon. Jobs run on, and the next daemon adopts them."""
    from supervisord_agent.idle.boxes import open_boxes

    # Only a process on the daemon's own machine can see it exit.
    route = choose_route(given.host, given.via)
    with open_boxes([] if route is None else [route], [given.home]) as (box,):
        pid = box.shut_down()
    text = (
        f"Stopped the daemon (process {pid}). Jobs run on." if pid else _no_daemon_message(client)
    )
    print_result({"stopped": pid is not None, "pid": pid}, text)


def _no_daemon_message(client: Client) -> str:
    where = f"on {client.host}" if client.host else f"in {Home(given.home)}"
    return f"No daemon is running {where}."


def _parse_max_disk(typed: str, flag: str) -> int:
    if typed.strip().isdecimal() and int(typed):
        raise click.BadParameter(f"{typed} has no unit. Write it like 500M or 10GiB.")
    return parse_size(typed, flag)


@click.command(cls=WithClient)
@click.option("-n", "--dry-run", is_flag=True, help="Say what would go, and remove nothing.")
@click.option(
    "--retention",
    type=Parsed("duration", parse_retention),
    help="Keep what ended within this long: 7d, 12h. [default: the setting]",
)
@click.option(
    "--max-disk",
    type=Parsed("size", _parse_max_disk),
    help="Keep at most this much. [default: the setting]",
)
def clean(client: Client, dry_run: bool, retention: float | None, max_disk: int | None) -> None:
    """Remove the files and events of old finished jobs.

    It covers every owner. Unread results go last, and keys are remembered.
    """
    cleaned = client.clean(dry_run, retention, max_disk)
    jobs = phrases.counted(len(cleaned.jobs), "job")
    events = phrases.counted(cleaned.events, "event")
    verb = "Would remove" if dry_run else "Removed"
    total = f"{verb} the files of {jobs} ({phrases.size(cleaned.bytes)}) and {events}."
    print_result(cleaned, *(cleaned.jobs if dry_run else ()), total)
