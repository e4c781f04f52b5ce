"""`sva service`: the daemon as a systemd unit."""

import os
from pathlib import Path
from typing import Any

import click

from supervisord_agent_client import Invalid
from supervisord_agent_client.platforms import require_linux
from supervisord_agent_client.protocol import wire

from ..display.printing import print_result, tell
from ..options import DURATION, home_option, json_option
from .fleet import relay_flags, relay_options

_DEFAULT_IDLE_FOR = 600.0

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
    "--linger/--no-linger",
    default=True,
    help="Turn lingering on, so that jobs outlive a logout. [default: on]",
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
    as_json: bool,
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
    print_result(result, as_json, outcome)
    if lingering is False:
        affected = "the service and its jobs" if user is None else "jobs with limits"
        tell(
            f"lingering is off, so {affected} end at logout. "
            f"`sudo loginctl enable-linger {user or os.geteuid()}` turns it on."
        )


@service.command()
@_system_option
@json_option
def uninstall(user: str | None, as_json: bool) -> None:
    """Stop and remove the service, its timer and its relay.

    Jobs run on, and the daemon starts on demand again. Lingering stays as it is.
    """
    from supervisord_agent.systemd.installation import Installation

    names = [unit.name for unit in Installation(user).uninstall()]
    text = f"Removed {', '.join(names)}. Jobs run on." if names else "No such service is installed."
    print_result({"units": names}, as_json, text)
