import click

from supervisord_agent.cli.display import phrases
from supervisord_agent.cli.display.printing import print_json
from supervisord_agent.cli.options import with_client_and_json
from supervisord_agent.settings import parse_retention
from supervisord_agent_client import Client
from supervisord_agent_client.units import parse_size


def _retention(ctx: click.Context, param: click.Parameter, given: str | None) -> float | None:
    return None if given is None else parse_retention(given, "--retention")


def _max_disk(ctx: click.Context, param: click.Parameter, given: str | None) -> int | None:
    if given is not None and given.strip().isdecimal() and int(given):
        raise click.BadParameter(f"{given} has no unit. Write it like 500M or 10GiB.")
    return None if given is None else parse_size(given, "--max-disk")


@click.command()
@click.option("-n", "--dry-run", is_flag=True, help="Say what would go, and remove nothing.")
@click.option(
    "--retention",
    metavar="DURATION",
    callback=_retention,
    help="Keep what ended within this long: 7d, 12h. [default: the setting]",
)
@click.option(
    "--max-disk",
    metavar="SIZE",
    callback=_max_disk,
    help="Keep at most this much. [default: the setting]",
)
@with_client_and_json
def clean(
    client: Client, dry_run: bool, retention: float | None, max_disk: int | None, as_json: bool
) -> None:
    """Remove the files and events of old finished jobs.

    It covers every owner. Unread results go last, and keys are remembered.
    """
    cleaned = client.clean(dry_run, retention, max_disk)
    if as_json:
        print_json(cleaned)
        return
    if dry_run and cleaned.jobs:
        click.echo("\n".join(cleaned.jobs))
    jobs = phrases.counted(len(cleaned.jobs), "job")
    events = phrases.counted(cleaned.events, "event")
    verb = "Would remove" if dry_run else "Removed"
    click.echo(f"{verb} the files of {jobs} ({phrases.size(cleaned.bytes)}) and {events}.")
