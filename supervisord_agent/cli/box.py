"""Commands about the daemon. Of these, only `daemon` ever starts one."""

import select
from contextlib import suppress

import click
import msgspec

from supervisord_agent_client import Client, Unavailable
from supervisord_agent_client.home import Home
from supervisord_agent_client.text import one_line

from . import display
from .common import home_option, json_option, print_json

_EXIT_PATIENCE = 30.0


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
