"""`sva doctor`, `completion` and `service`: how sva is installed on this machine."""

import os
from pathlib import Path
from typing import Any

import click
from click.shell_completion import shell_complete

from supervisord_agent_client import Invalid
from supervisord_agent_client.home import Home
from supervisord_agent_client.platforms import require_linux
from supervisord_agent_client.protocol import wire

from ..display.printing import escaped, given, print_json, print_result, tell
from ..options import DURATION, home_option, json_option
from .fleet import relay_flags, relay_options

_DEFAULT_IDLE_FOR = 600.0
_COLOURS = {"ok": "green", "warn": "yellow", "fail": "red"}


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
