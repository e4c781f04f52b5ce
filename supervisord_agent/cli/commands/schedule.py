"""`sva schedule`: commands that become jobs at set times."""

from datetime import datetime
from typing import Any

import click

from supervisord_agent_client import Client, Schedule

from ..completion import schedule_names
from ..display import phrases, render
from ..display.printing import given, print_result
from ..job_options import job_arguments
from ..options import ListByDefault, WithClient


@click.group(cls=ListByDefault)
def schedule() -> None:
    """Run a command at set times.

    \b
      sva schedule add nightly '0 3 * * *' --timezone Europe/Oslo -- make check
    """


@schedule.command(cls=WithClient)
@click.argument("name")
@click.argument("cron")
@click.option("--timezone", metavar="ZONE", help="Such as Europe/Oslo. [default: the daemon's]")
@job_arguments(for_schedule=True)
def add(client: Client, **arguments: Any) -> None:
    """Start COMMAND as a job at each instant of CRON.

    CRON is one quoted argument, such as '0 9 * * MON-FRI'. Put `--` before a COMMAND that has
    flags of its own. The jobs get this directory and this environment.
    """
    added = client.add_schedule(**arguments)
    if added.next_due is None:
        outlook = "has no instant left to run at"
    else:
        when = f"{datetime.fromisoformat(added.next_due):%a %Y-%m-%d %H:%M:%S} UTC"
        outlook = f"runs next in {phrases.until(added.next_due)}, on {when}"
    print_result(added, f"Schedule {added.name} {outlook}.")


@schedule.command("list", cls=WithClient)
def list_schedules(client: Client) -> None:
    """List the schedules. Plain `sva schedule` does too.

    It shows every owner's, unless --owner names one.
    """
    schedules = client.schedules(all_owners=not given.owner)
    render.print_listing(schedules, map(_row, schedules), "no schedules found.")


@schedule.command(cls=WithClient)
@click.argument("name", shell_complete=schedule_names)
def remove(client: Client, name: str) -> None:
    """Remove one of your schedules. A job that it started goes on."""
    removed = client.remove_schedule(name)
    print_result(removed, f"Removed schedule {removed.name}.")


def _row(each: Schedule) -> dict[str, object]:
    return {
        "SCHEDULE": each.name,
        "CRON": each.cron,
        "ZONE": each.timezone,
        "NEXT IN": each.next_due and phrases.until(each.next_due),
        "LAST JOB": each.last_job_id,
        "OWNER": each.owner,
        "COMMAND": each.command,
        "NOTE": each.problem,
    }
