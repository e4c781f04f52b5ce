"""The options of `sva relay`, which `sva service install --relay` takes too."""

from typing import TYPE_CHECKING, Any

import click

from .options import Command, Duration

if TYPE_CHECKING:
    from supervisord_agent.relay.main import Choices

_DEFAULT_KEEP_AWAKE = 600.0

nats_option = click.option(
    "--nats",
    "url",
    metavar="URL",
    envvar="SVA_NATS",
    help="The fleet's NATS servers, as nats://USER:PASSWORD@SERVER:PORT. [default: $SVA_NATS]",
)
_OPTIONS = [
    nats_option,
    click.option("--box", metavar="NAME", help="This box's name in the fleet."),
    click.option("--control", is_flag=True, help="Let the fleet run commands on this box."),
    click.option("--tails", is_flag=True, help="Send the end of each finished job's output."),
    click.option(
        "--keep-awake",
        type=Duration(),
        help="How long a result that is not yet relayed keeps the box busy. [default: 10m]",
    ),
]


def relay_options(command: Command) -> Command:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def relay_flags(relay: bool, url: str | None, **options: Any) -> list[str] | None:
    """What the unit of `sva service install --relay` passes to `sva relay`."""
    if relay:
        return relay_choices(url, **options).flags()
    source = click.get_current_context().get_parameter_source("url")
    if any(options.values()) or source == click.core.ParameterSource.COMMANDLINE:
        raise click.UsageError("Some of these options belong to the relay. Give --relay too.")
    return None


def relay_choices(
    url: str | None, box: str | None, control: bool, tails: bool, keep_awake: float | None
) -> "Choices":
    if url is None or box is None:
        raise click.UsageError("A relay needs --nats URL and --box NAME.")
    from supervisord_agent_client.fleet.plumbing import parse, subjects

    # After that import, which explains a missing extra.
    from supervisord_agent.relay.main import Choices  # isort: skip

    seconds = _DEFAULT_KEEP_AWAKE if keep_awake is None else keep_awake
    return Choices(parse(url, with_box=False), subjects.check_name(box), control, tails, seconds)
