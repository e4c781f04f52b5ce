"""The options of `sva relay`, which `sva service install --relay` takes too."""

from typing import TYPE_CHECKING, Any

import click

from .options import Duration, combined

if TYPE_CHECKING:
    from supervisord_agent.remote.relay import RelayConfig

_DEFAULT_KEEP_AWAKE = 600.0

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
        type=Duration(),
        help="How long a result that is not yet relayed keeps the box busy. [default: 10m]",
    ),
)


def relay_flags(relay: bool, url: str | None, **options: Any) -> list[str] | None:
    """What the unit of `sva service install --relay` passes to `sva relay`."""
    if relay:
        return relay_config(url, **options).flags()
    source = click.get_current_context().get_parameter_source("url")
    if any(options.values()) or source == click.core.ParameterSource.COMMANDLINE:
        raise click.UsageError("Some of these options belong to the relay. Give --relay too.")
    return None


def relay_config(
    url: str | None, box: str | None, control: bool, tails: bool, keep_awake: float | None
) -> "RelayConfig":
    if url is None or box is None:
        raise click.UsageError("A relay needs --nats URL and --box NAME.")
    from supervisord_agent_client._remote.nats import subjects
    from supervisord_agent_client._remote.nats.address import parse

    # This comes second, because the import above explains a missing `nats` package.
    from supervisord_agent.remote.relay import RelayConfig  # isort: skip

    seconds = _DEFAULT_KEEP_AWAKE if keep_awake is None else keep_awake
    address = parse(url, with_box=False)
    return RelayConfig(address, subjects.check_name(box), control, tails, seconds)
