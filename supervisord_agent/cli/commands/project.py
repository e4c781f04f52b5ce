"""`sva up` and `sva down`: the services of a project, which is a directory with a Procfile.

Only their labels tie jobs to a project, so no file keeps state. `down` reads no Procfile, so it
works when that is broken or gone.
"""

import hashlib
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

import click

from supervisord_agent_client import Client, DuplicateJob, Invalid, Job, NotFound
from supervisord_agent_client.text import one_line

from ..display import phrases
from ..display.logs import Log, Part
from ..display.printing import given, hint, print_result, tell
from ..exit_codes import STILL_GOING, acknowledge
from ..options import WithClient, grace_option, host_option, repeated_option
from ..procfile import read_env_files, read_procfile
from ..selection import UNFINISHED, WITH_LEFTOVERS, Filters, list_all
from .steer import cancel_in_parallel

PROJECT = "sva.project"
SERVICE = "sva.service"
PORT = "sva.port"
DEFINITION = "sva.definition"
"""A digest of the command and the variables, which shows whether the files have changed."""

# As in foreman and honcho, for which Procfiles are written.
_FIRST_PORT = 5000
_PORT_STEP = 100
# How much to show of a service that was already running.
_EARLIER_LINES = 100


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:8]


def _project() -> str:
    return one_line(os.getcwd())


def _project_jobs(client: Client, filters: Filters) -> list[Job]:
    """This project's jobs, of every owner, oldest first."""
    if client.host:
        variable = "SVA_VIA" if os.environ.get("SVA_VIA") else "SVA_HOST"
        raise Invalid(
            f"A project is a directory of this machine, but {variable} is {client.host}. "
            "Unset it, or log in there and run this."
        )
    jobs = list_all(client, filters | {"labels": {PROJECT: _project()}, "all_owners": True})
    return [job for job in reversed(jobs) if job.labels.keys() >= {SERVICE, PORT, DEFINITION}]


def _stop(client: Client, jobs: list[Job], grace: float, command: str) -> list[Job]:
    answers = cancel_in_parallel(client, jobs, grace=grace, by=phrases.caller(command))
    stopped = [answers[job.id].result() for job in jobs]
    acknowledge(client, stopped)  # Whoever stopped them need not find them in the inbox.
    return stopped


class _Service(NamedTuple):
    name: str
    command: str
    variables: dict[str, str]
    port: int
    port_is_fixed: bool

    @property
    def definition(self) -> str:
        fixed_port = self.port_is_fixed and self.port
        return _digest((self.command, sorted(self.variables.items()), fixed_port))

    def start(self, client: Client, job_name: str | None, free_port: str) -> Job:
        port = str(self.port) if self.port_is_fixed else free_port
        labels = {PROJECT: _project(), SERVICE: self.name, PORT: port, DEFINITION: self.definition}
        return client.start(
            self.command,
            name=job_name,
            service=True,
            restart="on-failure",
            stdin=True,  # Watchers such as esbuild and tailwind exit when their input ends.
            cwd=os.getcwd(),
            # Python would hold its output back, since that is not a terminal.
            env={"PYTHONUNBUFFERED": "1", **os.environ, **self.variables, "PORT": port},
            labels=labels,
        )


@click.command(cls=WithClient, without=[host_option])
@click.argument("names", metavar="[SERVICE]...", nargs=-1)
@click.option("-d", "--detach", is_flag=True, help="Return once they are started. So does --json.")
@click.option(
    "-f",
    "--procfile",
    type=click.Path(path_type=Path),
    default="Procfile",
    help="Read the services from this file.",
)
@repeated_option(
    "--env-file",
    "env_files",
    "Read this file in place of ./.env. A later one wins.",
    metavar="PATH",
    type=click.Path(path_type=Path),
)
@grace_option
def up(
    client: Client,
    names: tuple[str, ...],
    detach: bool,
    procfile: Path,
    env_files: tuple[Path, ...],
    grace: float,
) -> int:
    """Start this directory's Procfile, and follow its logs.

    Each line of ./Procfile is `NAME: COMMAND`, and starts a service that restarts when it fails.
    Give SERVICE names to start only those. They get your environment, the variables of ./.env,
    and a PORT: 5000 or your own PORT for the first line, and 100 more for each line after it.

    Ctrl-C only stops following (exit 75), and `sva down` stops the services. Run `sva up` again
    to replace those whose command or .env has changed. In the directory `shop`, the service `web`
    is the job `shop.web`:

    \b
      sva up --detach                   start them all, and print their names and ports
      sva ready shop.web --port 5000    wait until it listens
      sva logs -f shop.web              follow one; `restart`, `send` and `show` work too
      sva down                          stop them all
    """
    services = _read(procfile, env_files)
    if unknown := [name for name in names if name not in services]:
        raise Invalid(f"{procfile} has no service {unknown[0]!r}. It has {', '.join(services)}.")
    wanted = [each for each in services.values() if not names or each.name in names]
    running = _running(client)
    for name in sorted(running.keys() - services.keys()):
        tell(f"{name} runs, but is not in {procfile}. {hint('down', name)} stops it.")
    jobs = _bring_up(client, wanted, running.copy(), grace)
    if detach or given.json:
        advice = f"{hint('list')} shows how they are doing, and {hint('down')} stops them."
        print_result(jobs, note=advice)
        return 0
    were_running = {job.id for job in running.values()} & {job.id for job in jobs}
    part = Part(tail=_EARLIER_LINES if were_running else None)
    try:
        Log(client, jobs, part, lambda job: job.labels.get(SERVICE, job.id)).print(follow=True)
    except KeyboardInterrupt:
        tell(f"the services run on. {hint('up')} follows them again, {hint('down')} stops them.")
        return STILL_GOING
    return 0


def _read(procfile: Path, env_files: Sequence[Path]) -> dict[str, _Service]:
    commands = read_procfile(procfile)
    # A folder named .env is a virtualenv.
    if not env_files and os.path.lexists(".env") and not os.path.isdir(".env"):
        env_files = [Path(".env")]
    variables = read_env_files(env_files)
    first = variables.get("PORT", os.environ.get("PORT", "")).strip()
    highest = 65535 - _PORT_STEP * (len(commands) - 1)
    if first and not (first.isdecimal() and 0 < int(first) <= highest):
        where = "The .env file's" if "PORT" in variables else "The variable"
        raise Invalid(f"{where} PORT is {first!r}. Make it a number from 1 to {highest}.")
    ports = count(int(first or _FIRST_PORT), _PORT_STEP)
    return {
        name: _Service(name, command, variables, next(ports), port_is_fixed=bool(first))
        for name, command in commands.items()
    }


def _running(client: Client) -> dict[str, Job]:
    jobs = _project_jobs(client, UNFINISHED)
    for job in jobs:
        if job.owner != client.owner:
            raise DuplicateJob(
                f"The owner {job.owner!r} already runs this project. Give that name to --owner "
                f"to join in, or first run {hint('down', '--all-owners')}.",
                job.id,
            )
    return {job.labels[SERVICE]: job for job in jobs}


def _bring_up(
    client: Client, wanted: list[_Service], running: dict[str, Job], grace: float
) -> list[Job]:
    # Have the daemon judge each changed service while the old one runs. It checks a job before it
    # looks at the name, so it raises any objection, and starts it only if the old job has ended.
    for service in wanted:
        if (job := running.get(service.name)) and job.labels[DEFINITION] != service.definition:
            with suppress(DuplicateJob):
                running[service.name] = service.start(client, job.name, job.labels[PORT])
    stem = _stem_of_names(client, wanted)
    in_use = {job.labels.get(PORT) for job in list_all(client, UNFINISHED | {"all_owners": True})}
    jobs = []
    for service in wanted:
        job = running.get(service.name)
        if job is None:  # A second project's `web` gets 5001.
            free_port = next(port for port in map(str, count(service.port)) if port not in in_use)
            job, did = service.start(client, f"{stem}.{service.name}", free_port), "started"
        elif job.labels[DEFINITION] != service.definition:
            _stop(client, [job], grace, "up")
            job = service.start(client, job.name, job.labels[PORT])
            did = "changed, so it was started anew"
        elif job.paused:
            did = "is paused, until `sva resume`"
        else:
            did = "is up already" if job.state == "running" else f"is waiting for {job.waiting_for}"
        in_use.add(job.labels[PORT])
        tell(f"{job.name} {did}: job {job.id}, PORT={job.labels[PORT]}.")
        jobs.append(job)
    return jobs


def _stem_of_names(client: Client, services: list[_Service]) -> str:
    """`shop` for `shop.web`, or `shop-1f3a9c07` if another directory has used that name."""
    stem = re.sub(r"[^\w-]+", "-", Path.cwd().name)[:40].strip("-") or "app"
    for service in services:
        with suppress(NotFound):
            if client.get(f"{stem}.{service.name}").labels.get(PROJECT) != _project():
                return f"{stem}-{_digest(os.getcwd())}"
    return stem


@click.command(cls=WithClient, without=[host_option])
@click.argument("names", metavar="[SERVICE]...", nargs=-1)
@click.option("--all-owners", is_flag=True, help="Also stop those that another owner started.")
@grace_option
def down(client: Client, names: tuple[str, ...], all_owners: bool, grace: float) -> None:
    """Stop the services that `sva up` started in this directory.

    Give SERVICE names from the Procfile to stop only those. It returns once all their processes
    are gone. `sva logs` still has their output.
    """
    jobs = _project_jobs(client, UNFINISHED) + _project_jobs(client, WITH_LEFTOVERS)
    known = {name for job in jobs for name in (job.labels[SERVICE], job.name)}
    if unknown := [name for name in names if name not in known]:
        are_up = ", ".join(sorted({job.labels[SERVICE] for job in jobs})) or "none"
        raise NotFound(f"No service {unknown[0]!r} is up in {_project()}. Up: {are_up}.")
    jobs = [job for job in jobs if not names or {job.labels[SERVICE], job.name} & set(names)]
    chosen = [job for job in jobs if all_owners or job.owner == client.owner]
    stopped = _stop(client, chosen, grace, "down")
    print_result(stopped)
    for job in stopped:
        tell(f"{job.name} stopped: job {job.id}.")
    if len(chosen) < len(jobs):
        tell(f"another owner's services run on. {hint('down', '--all-owners', *names)} stops them.")
    elif not jobs:
        tell(f"no service is up in {_project()}.")
