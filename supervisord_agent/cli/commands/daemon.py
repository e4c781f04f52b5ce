"""`sva daemon`, `activate`, `status` and `shutdown`. The last two never start a daemon."""

import time

import click
import msgspec

from supervisord_agent_client import Client, Status, Unavailable
from supervisord_agent_client.home import Home
from supervisord_agent_client.hosts import is_nats
from supervisord_agent_client.platforms import require_linux

from ..display import render
from ..display.printing import hint, print_bytes, print_result
from ..options import home_option, host_option, json_option

_EXIT_TIMEOUT = 30.0
_CLOSE_TIMEOUT = 3.0


@click.command()
@home_option
@host_option
@json_option
def status(home: str | None, host: str | None, as_json: bool) -> None:
    """Show the daemon's process id, version and endpoints."""
    with Client(home=home, host=host, autostart=False) as client:
        if not client.daemon_listens():
            start = hint("daemon", "--detach", given=("home",))
            raise Unavailable(f"{_no_daemon_message(client, home)} {start} starts one there.")
        found = client.status()
    fields = msgspec.to_builtins(found)
    fields |= {f"endpoints.{name}": at for name, at in fields.pop("endpoints").items()}
    if fields.pop("troubles"):
        fields["troubles"] = [f"cannot {each.what}: {each.cause}" for each in found.troubles]
    print_result(found, as_json, *render.field_lines(fields))


@click.command()
@home_option
@click.option("--detach", is_flag=True, help="Serve in the background, unless a daemon does.")
@click.option("--take-over", is_flag=True, help="First stop the daemon that serves now, if any.")
@click.option("--on-demand", is_flag=True, hidden=True, help="A client is starting it.")
@click.option("--upgrade", is_flag=True, hidden=True, help="Take over from an older daemon.")
def daemon(home: str | None, detach: bool, take_over: bool, on_demand: bool, upgrade: bool) -> None:
    """Serve in the foreground, until TERM or Ctrl-C.

    As a container's first process, it also reaps orphans, and stops every job before it exits.
    """
    require_linux()
    from supervisord_agent.daemon import main
    from supervisord_agent.daemon.identity.home_lock import may_upgrade

    if upgrade and not (take_over := may_upgrade(Home(home))):
        return
    main.run(Home(home), detach=detach, take_over=take_over, on_demand=on_demand)


@click.command()
@home_option
@host_option
@json_option
def activate(home: str | None, host: str | None, as_json: bool) -> None:
    """Let the stored work of a copied home start.

    That is its queued jobs, schedules, retries and restart policies. They also wait for this if
    they were accepted in a sandbox. Check `sva list` first, and cancel what must not run again.
    """
    with Client(home=home, host=host) as client:
        was_held = client.activate()
    text = "This home's stored work can start." if was_held else "No work was held back."
    print_result({"activated": was_held}, as_json, text)


@click.command()
@home_option
@host_option
@json_option
def shutdown(home: str | None, host: str | None, as_json: bool) -> int:
    """Stop the daemon. Jobs run on, and the next daemon adopts them."""
    with Client(home=home, host=host, autostart=False) as client:
        if client.host is not None and not is_nats(client.host):
            return _shut_down_remote(client.host, home, as_json)
        last = client.shutdown()
    pid = None if last is None else last.pid
    if last is None:
        text = _no_daemon_message(client, home)
    elif client.host is not None:
        text = f"Stopped the daemon (process {pid}). Jobs run on, and the relay starts another."
    else:
        _await_exit(last, home)
        text = f"Stopped the daemon (process {pid}). Jobs run on."
    print_result({"stopped": pid is not None, "pid": pid}, as_json, text)
    return 0


def _no_daemon_message(client: Client, home: str | None) -> str:
    return f"No daemon is running {f'on {client.host}' if client.host else f'in {Home(home)}'}."


def _shut_down_remote(host: str, home: str | None, as_json: bool) -> int:
    """Run `sva shutdown` on the host, because only a process there can see the daemon exit."""
    from supervisord_agent.remote.login import run_sva

    flags = ["--json"] if as_json else []
    if home is not None:
        flags.append(f"--home={home}")
    ran = run_sva(host, ["shutdown", *flags])
    print_bytes(ran.stdout)
    print_bytes(ran.stderr, to_stderr=True)
    return ran.returncode


def _await_exit(last: Status, home: str | None) -> None:
    from supervisord_agent.system import processes  # Imported late: it loads only on Linux.

    if last.pid_namespace not in (None, processes.PID_NAMESPACE):
        # Its PID means nothing here, and only its socket shows that it has stopped.
        deadline = time.monotonic() + _CLOSE_TIMEOUT
        while Home(home).daemon_listens() and time.monotonic() < deadline:
            time.sleep(0.01)
    elif (daemon := processes.inspect(last.pid)) and not processes.await_exit(
        daemon, _EXIT_TIMEOUT
    ):
        raise Unavailable(f"The daemon has not exited yet. `kill -9 {last.pid}` is safe for jobs.")
