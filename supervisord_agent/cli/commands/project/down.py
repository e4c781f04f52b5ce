"""`sva down`. It reads no Procfile, so it works when that is broken or gone."""

import click

from supervisord_agent.cli.display.printing import hint, print_json, tell
from supervisord_agent.cli.options import grace_option, home_option, json_option, owner_option
from supervisord_agent_client import NotFound

from .services import SERVICE, current_project


@click.command()
@click.argument("names", metavar="[SERVICE]...", nargs=-1)
@click.option("--all-owners", is_flag=True, help="Also stop those that another owner started.")
@grace_option
@json_option
@owner_option
@home_option
def down(
    names: tuple[str, ...],
    all_owners: bool,
    grace: float,
    as_json: bool,
    owner: str | None,
    home: str | None,
) -> None:
    """Stop the services that `sva up` started in this directory.

    Give SERVICE names from the Procfile to stop only those. It returns once all their processes
    are gone. `sva logs` still has their output.
    """
    with current_project(owner, home) as project:
        jobs = project.unfinished() + project.with_leftovers()
        known = {name for job in jobs for name in (job.labels[SERVICE], job.name)}
        if unknown := [name for name in names if name not in known]:
            are_up = ", ".join(sorted({job.labels[SERVICE] for job in jobs})) or "none"
            raise NotFound(f"No service {unknown[0]!r} is up in {project.label}. Up: {are_up}.")
        jobs = [job for job in jobs if not names or {job.labels[SERVICE], job.name} & set(names)]
        chosen = [job for job in jobs if all_owners or job.owner == project.client.owner]
        stopped = project.stop(chosen, grace)
    if as_json:
        print_json(stopped)
    for job in stopped:
        tell(f"{job.name} stopped: job {job.id}.")
    if len(chosen) < len(jobs):
        tell(f"another owner's services run on. {hint('down', '--all-owners', *names)} stops them.")
    elif not jobs:
        tell(f"no service is up in {project.label}.")
