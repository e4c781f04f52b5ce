"""Commands about the daemon and the box. Of these, only `daemon` ever starts one."""

import select
from contextlib import suppress

import click
import msgspec

from supervisord_agent_client import Client, Idle, Unavailable
from supervisord_agent_client.home import Home

from ..text import one_line
from . import display
from .common import home_option, json_option, print_json

_IDLE_PATIENCE = 2.0
_EXIT_PATIENCE = 30.0


@click.command()
@click.option(
    "--home",
    "homes",
    metavar="DIR",
    multiple=True,
    help="A folder to check. Can be repeated. [default: $SVA_HOME]",
)
@json_option
def idle(homes: tuple[str, ...], as_json: bool) -> int:
    """Say whether anything is running. Needs no daemon.

    Exits 0 only when certainly idle, 1 when a job is running or queued, and 125 when it cannot
    tell, which includes a home that does not exist.
    """
    from ..idle import from_counts

    distinct = {home.path: home for home in map(Home, homes or [None])}
    answers = [_idle(home) for home in distinct.values()]
    total = from_counts(sum(a.running for a in answers), sum(a.queued for a in answers))
    if as_json:
        print_json(total)
    else:
        queued = f", {total.queued} queued" if total.queued else ""
        click.echo(f"{'idle' if total.idle else 'busy'}: {total.running} running{queued}")
    return 0 if total.idle else 1


def _idle(home: Home) -> Idle:
    from ..idle import from_files

    with suppress(Unavailable):
        if home.daemon_listens():
            with Client(home=home.path, autostart=False, patience=_IDLE_PATIENCE) as client:
                return client.idle()
    return from_files(home)


@click.command()
@home_option
@json_option
def status(home: str | None, as_json: bool) -> None:
    """Show the daemon's process id, version and endpoints."""
    if not Home(home).daemon_listens():
        raise Unavailable(
            f"No daemon is running in {Home(home)}. `sva daemon --detach` starts one."
        )
    with Client(home=home, autostart=False) as client:
        found = client.status()
    if as_json:
        print_json(found)
    else:
        fields = msgspec.to_builtins(found)
        endpoints = fields.pop("endpoints")
        display.print_fields(fields | {f"endpoints.{name}": at for name, at in endpoints.items()})


@click.command()
@home_option
@click.option("--detach", is_flag=True, help="Serve in the background, unless a daemon does.")
def daemon(home: str | None, detach: bool) -> None:
    """Serve in the foreground, until TERM or Ctrl-C."""
    from ..daemon import main

    main.run(Home(home), detach=detach)


@click.command()
@home_option
@json_option
def shutdown(home: str | None, as_json: bool) -> None:
    """Stop the daemon. Jobs run on, and the next daemon adopts them."""
    with Client(home=home, autostart=False) as client:
        last = client.shutdown()
    pid = None if last is None else last.pid
    if pid is not None:
        _await_exit(pid)
    if as_json:
        print_json({"stopped": pid is not None, "pid": pid})
    elif pid is None:
        click.echo(one_line(f"No daemon is running in {Home(home)}."))
    else:
        click.echo(f"Stopped the daemon (process {pid}). Jobs run on.")


def _await_exit(pid: int) -> None:
    from ..keeper.linux import pidfd_open

    with suppress(ProcessLookupError):
        if not select.select([pidfd_open(pid)], [], [], _EXIT_PATIENCE)[0]:
            raise Unavailable(f"The daemon has not exited yet. `kill -9 {pid}` is safe for jobs.")


COMMANDS = [idle, status, daemon, shutdown]
