"""`sva clean` and `sva doctor`."""

import click

from supervisord_agent.settings import parse_retention
from supervisord_agent_client import Client
from supervisord_agent_client.home import Home
from supervisord_agent_client.platforms import require_linux
from supervisord_agent_client.text import one_line
from supervisord_agent_client.units import parse_size

from ..display import phrases
from ..display.printing import print_json, print_result
from ..options import Parsed, home_option, json_option, with_client_and_json

_COLOURS = {"ok": "green", "warn": "yellow", "fail": "red"}


def _parse_max_disk(given: str, flag: str) -> int:
    if given.strip().isdecimal() and int(given):
        raise click.BadParameter(f"{given} has no unit. Write it like 500M or 10GiB.")
    return parse_size(given, flag)


@click.command()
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
@with_client_and_json
def clean(
    client: Client, dry_run: bool, retention: float | None, max_disk: int | None, as_json: bool
) -> None:
    """Remove the files and events of old finished jobs.

    It covers every owner. Unread results go last, and keys are remembered.
    """
    cleaned = client.clean(dry_run, retention, max_disk)
    jobs = phrases.counted(len(cleaned.jobs), "job")
    events = phrases.counted(cleaned.events, "event")
    verb = "Would remove" if dry_run else "Removed"
    total = f"{verb} the files of {jobs} ({phrases.size(cleaned.bytes)}) and {events}."
    print_result(cleaned, as_json, *(cleaned.jobs if dry_run else ()), total)


@click.command()
@home_option
@json_option
def doctor(home: str | None, as_json: bool) -> int:
    """Check the installation, and give the fix for each fault.

    Starts no daemon and repairs nothing. Exits 1 if a check fails, and 0 with only warnings.
    """
    require_linux()
    from supervisord_agent.doctor import examine

    checks = examine(Home(home))
    healthy = all(check.status != "fail" for check in checks)
    if as_json:
        print_json({"ok": healthy, "checks": checks})
    else:
        for check in checks:
            status = click.style(f"{check.status:4}", fg=_COLOURS[check.status])
            click.echo(f"{status}  {check.name:11}  {one_line(check.detail)}")
            if check.fix is not None:
                click.echo(f"      {'fix':11}  {one_line(check.fix)}")
    return 0 if healthy else 1
