"""The commands that look after the daemon, its home and the installation."""

import os
from pathlib import Path
from typing import Any

import click
import msgspec
from click.shell_completion import shell_complete

from supervisord_agent.settings import parse_retention
from supervisord_agent_client import Client, Invalid, Unavailable
from supervisord_agent_client.home import Home
from supervisord_agent_client.platforms import require_linux
from supervisord_agent_client.protocol import wire
from supervisord_agent_client.units import parse_size

from ..display import phrases, render
from ..display.printing import escaped, given, hint, print_json, print_result, tell
from ..options import DURATION, Parsed, WithClient, home_option, json_option, owner_option
from .fleet import relay_flags, relay_options

_DEFAULT_IDLE_FOR = 600.0
_COLOURS = {"ok": "green", "warn": "yellow", "fail": "red"}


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
    hosts = [given.host or os.environ["SVA_HOST"]] if client.host else []
    with open_boxes(hosts, [given.home]) as (box,):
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


@click.command()
@home_option
@json_option
def doctor(home: str | None) -> int:
    """Check the installation, and give the fix for each fault.

    Starts no daemon and repairs nothing. Exits 1 if a check fails, and 0 with only warnings.
    """
    require_linux()
    from supervisord_agent.doctor import examine

    checks = examine(Home(home))
    healthy = all(check.status != "fail" for check in checks)
    if given.json:
        print_json({"ok": healthy, "checks": checks})
    else:
        for check in checks:
            status = click.style(f"{check.status:4}", fg=_COLOURS[check.status])
            click.echo(f"{status}  {check.name:11}  {escaped(check.detail)}")
            if check.fix is not None:
                click.echo(f"      {'fix':11}  {escaped(check.fix)}")
    return 0 if healthy else 1


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> int:
    """Print the script that completes commands and job ids.

    \b
      eval "$(sva completion bash)"     in ~/.bashrc
      eval "$(sva completion zsh)"      in ~/.zshrc, after compinit
      sva completion fish | source      in ~/.config/fish/config.fish
    """
    return shell_complete(ctx.find_root().command, {}, "sva", "_SVA_COMPLETE", f"{shell}_source")


_system_option = click.option(
    "--system", "user", metavar="USER", help="The system units for this user. Needs root."
)


@click.group()
def service() -> None:
    """Run the daemon as a systemd service."""
    require_linux()


@service.command()
@_system_option
@home_option
@click.option(
    "--linger/--no-linger", default=True, help="Turn lingering on, so that jobs outlive a logout."
)
@click.option(
    "--when-idle",
    metavar="CMD",
    help="Add a timer that pauses the box with this, when `sva idle --users` finds it idle.",
)
@click.option("--idle-for", type=DURATION, help="The quiet time before that. [default: 10m]")
@click.option("--relay", is_flag=True, help="Add a unit for `sva relay`, with the next options.")
@relay_options
@click.option(
    "--to",
    type=click.Path(file_okay=False, path_type=Path),
    help="Only write the files, into this folder, as for an image.",
)
@json_option
def install(
    user: str | None,
    home: str | None,
    linger: bool,
    when_idle: str | None,
    idle_for: float | None,
    to: Path | None,
    **for_relay: Any,
) -> None:
    """Install, enable and start the service.

    It takes over from a running daemon, and jobs are not affected. Run it again after moving the
    installation or the home.
    """
    from supervisord_agent.systemd.installation import Installation, Pause

    if when_idle is not None and not when_idle.strip():
        raise Invalid("--when-idle is empty. Give the command that pauses this box.")
    if when_idle is not None and not isinstance(wire.to_os_text(when_idle), str):
        raise Invalid("--when-idle is not UTF-8. Put the command in a script, and name that.")
    if when_idle is None and idle_for is not None:
        raise Invalid("--idle-for belongs to the timer. Give --when-idle too.")
    relay = relay_flags(**for_relay)
    installation = Installation(user)
    served = installation.home(home)
    quiet = _DEFAULT_IDLE_FOR if idle_for is None else idle_for
    pause = None if when_idle is None else Pause(when_idle, quiet, users=True)
    if to is None:
        names = [unit.name for unit in installation.install(served, pause, relay)]
        lingering = installation.linger(turn_on=linger)
        outcome = f"Started {' and '.join(names)} for {served}."
    else:
        names = [unit.name for unit in installation.write(to, served, pause, relay)]
        lingering = None
        outcome = f"Wrote the files to {to}. Enable {' and '.join(names)}."
    if lingering:
        outcome += " Lingering is on."
    result = {"units": names, "home": str(served), "lingering": lingering}
    print_result(result, outcome)
    if lingering is False:
        affected = "the service and its jobs" if user is None else "jobs with limits"
        tell(
            f"lingering is off, so {affected} end at logout. "
            f"`sudo loginctl enable-linger {user or os.geteuid()}` turns it on."
        )


@service.command()
@_system_option
@json_option
def uninstall(user: str | None) -> None:
    """Stop and remove the service, its timer and its relay.

    Jobs run on, and the daemon starts on demand again. Lingering stays as it is.
    """
    from supervisord_agent.systemd.installation import Installation

    names = [unit.name for unit in Installation(user).uninstall()]
    text = f"Removed {', '.join(names)}. Jobs run on." if names else "No such service is installed."
    print_result({"units": names}, text)
