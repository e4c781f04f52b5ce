"""`sva up` and `sva down`: the services of a project, which is a directory with a Procfile.

Only their labels tie jobs to a project, so no file keeps state. `down` reads no Procfile, so it
works when that is broken or gone.
"""

import functools
import hashlib
import os
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import click

from supervisord_agent_client import Client, DuplicateJob, Invalid, Job, NotFound
from supervisord_agent_client.text import one_line

from ..display.logs import Part, print_logs
from ..display.printing import hint, print_json, tell
from ..exit_codes import STILL_GOING, acknowledge
from ..options import Command, grace_option, home_option, json_option, owner_option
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


def digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:8]


class Project:
    def __init__(self, client: Client, directory: str) -> None:
        self.client = client
        self.directory = directory
        self.label = one_line(directory)

    def jobs(self, filters: Filters) -> list[Job]:
        """Of every owner, oldest first."""
        jobs = list_all(
            self.client, filters | {"labels": {PROJECT: self.label}, "all_owners": True}
        )
        return [job for job in reversed(jobs) if job.labels.keys() >= {SERVICE, PORT, DEFINITION}]

    def ports_in_use(self) -> set[str]:
        """By the services of any project."""
        jobs = list_all(self.client, UNFINISHED | {"all_owners": True})
        return {job.labels[PORT] for job in jobs if PORT in job.labels}

    def job_names(self, services: Collection[str]) -> dict[str, str]:
        """`shop.web` or, if another directory named `shop` has used that, `shop-1f3a9c07.web`."""
        stem = re.sub(r"[^\w-]+", "-", os.path.basename(self.directory))[:40].strip("-") or "app"
        if any(self._is_taken(f"{stem}.{service}") for service in services):
            stem += f"-{digest(self.directory)}"
        return {service: f"{stem}.{service}" for service in services}

    def _is_taken(self, name: str) -> bool:
        with suppress(NotFound):
            return self.client.get(name).labels.get(PROJECT) != self.label
        return False

    def stop(self, jobs: list[Job], grace: float) -> list[Job]:
        answers = cancel_in_parallel(self.client, jobs, grace)
        stopped = [answers[job.id].result() for job in jobs]
        acknowledge(self.client, stopped)  # Whoever stopped them need not find them in the inbox.
        return stopped


def _with_project(command: Command) -> Command:
    """Adds the options that `up` and `down` share, and passes this directory's `Project`."""

    @grace_option
    @json_option
    @owner_option
    @home_option
    @functools.wraps(command)
    def connected(owner: str | None, home: str | None, **arguments: Any) -> int | None:
        with Client(owner, home=home) as client:
            if client.host:
                raise Invalid(
                    f"A project is a directory of this machine, but SVA_HOST is {client.host}. "
                    "Unset it, or log in there and run this."
                )
            return command(Project(client, os.getcwd()), **arguments)

    return connected


class _Service(NamedTuple):
    name: str
    command: str
    variables: dict[str, str]
    port: int
    port_is_fixed: bool

    @property
    def definition(self) -> str:
        return digest(
            (self.command, sorted(self.variables.items()), self.port_is_fixed and self.port)
        )


@click.command()
@click.argument("names", metavar="[SERVICE]...", nargs=-1)
@click.option("-d", "--detach", is_flag=True, help="Return once they are started. So does --json.")
@click.option(
    "-f",
    "--procfile",
    type=click.Path(path_type=Path),
    default="Procfile",
    help="Read this file in place of ./Procfile.",
)
@click.option(
    "--env-file",
    "env_files",
    type=click.Path(path_type=Path),
    multiple=True,
    help="Read this file in place of ./.env. Can be repeated, and a later one wins.",
)
@_with_project
def up(
    project: Project,
    names: tuple[str, ...],
    detach: bool,
    procfile: Path,
    env_files: tuple[Path, ...],
    grace: float,
    as_json: bool,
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
    running = _running(project)
    for name in sorted(running.keys() - services.keys()):
        tell(f"{name} runs, but is not in {procfile}. {hint('down', name)} stops it.")
    jobs = _bring_up(project, wanted, running, grace)
    if as_json:
        print_json(jobs)
    elif detach:
        tell(f"{hint('list')} shows how they are doing, and {hint('down')} stops them.")
    else:
        were_running = {job.id for job in running.values()} & {job.id for job in jobs}
        return _follow(project, jobs, _EARLIER_LINES if were_running else None)
    return 0


def _read(procfile: Path, env_files: Sequence[Path]) -> dict[str, _Service]:
    commands = read_procfile(procfile)
    # A folder named .env is a virtualenv.
    if not env_files and os.path.lexists(".env") and not os.path.isdir(".env"):
        env_files = [Path(".env")]
    variables = read_env_files(env_files)
    given = variables.get("PORT", os.environ.get("PORT", "")).strip()
    highest = 65535 - _PORT_STEP * (len(commands) - 1)
    if given and not (given.isdecimal() and 0 < int(given) <= highest):
        where = "The .env file's" if "PORT" in variables else "The variable"
        raise Invalid(f"{where} PORT is {given!r}. Make it a number from 1 to {highest}.")
    ports = count(int(given or _FIRST_PORT), _PORT_STEP)
    return {
        name: _Service(name, command, variables, next(ports), port_is_fixed=bool(given))
        for name, command in commands.items()
    }


def _running(project: Project) -> dict[str, Job]:
    jobs = project.jobs(UNFINISHED)
    for job in jobs:
        if job.owner != project.client.owner:
            raise DuplicateJob(
                f"The owner {job.owner!r} already runs this project. Give that name to --owner "
                f"to join in, or first run {hint('down', '--all-owners')}.",
                job.id,
            )
    return {job.labels[SERVICE]: job for job in jobs}


def _bring_up(
    project: Project, wanted: list[_Service], running: dict[str, Job], grace: float
) -> list[Job]:
    running = running | {
        service.name: _try_out(project, service, job)
        for service in wanted
        if (job := running.get(service.name)) and job.labels[DEFINITION] != service.definition
    }
    names = project.job_names([service.name for service in wanted])
    ports_in_use = project.ports_in_use()
    jobs = []
    for service in wanted:
        job = running.get(service.name)
        if job is None:
            port = _choose_port(service, ports_in_use)
            job, did = _start(project, service, names[service.name], port), "started"
        elif job.labels[DEFINITION] != service.definition:
            project.stop([job], grace)
            job, did = _start_in_place_of(project, service, job), "changed, so it was started anew"
        elif job.paused:
            did = "is paused, until `sva resume`"
        else:
            did = "is up already" if job.state == "running" else f"is waiting for {job.waiting_for}"
        ports_in_use.add(job.labels[PORT])
        tell(f"{job.name} {did}: job {job.id}, PORT={job.labels[PORT]}.")
        jobs.append(job)
    return jobs


def _try_out(project: Project, service: _Service, old: Job) -> Job:
    """Have the daemon judge a changed service while the old one runs. Returns the job of that name.

    The daemon checks a job before it looks at the name. So it raises any objection that it has, and
    starts nothing unless the old job has just ended.
    """
    with suppress(DuplicateJob):
        return _start_in_place_of(project, service, old)
    return old


def _start_in_place_of(project: Project, service: _Service, old: Job) -> Job:
    port = str(service.port) if service.port_is_fixed else old.labels[PORT]
    return _start(project, service, old.name, port)


def _choose_port(service: _Service, in_use: set[str]) -> str:
    """Unless PORT was given, a second project's `web` gets 5001."""
    ports = map(str, count(service.port))
    return next(port for port in ports if service.port_is_fixed or port not in in_use)


def _start(project: Project, service: _Service, name: str | None, port: str) -> Job:
    return project.client.start(
        service.command,
        name=name,
        service=True,
        restart="on-failure",
        stdin=True,  # Watchers such as esbuild and tailwind exit when their input ends.
        cwd=project.directory,
        # Python would hold its output back, since that is not a terminal.
        env={"PYTHONUNBUFFERED": "1", **os.environ, **service.variables, "PORT": port},
        labels={
            PROJECT: project.label,
            SERVICE: service.name,
            PORT: port,
            DEFINITION: service.definition,
        },
    )


def _service_of(job: Job) -> str:
    return job.labels.get(SERVICE, job.id)


def _follow(project: Project, jobs: list[Job], tail: int | None) -> int:
    try:
        print_logs(project.client, jobs, Part(tail=tail), follow=True, name_of=_service_of)
    except KeyboardInterrupt:
        tell(f"the services run on. {hint('up')} follows them again, {hint('down')} stops them.")
        return STILL_GOING
    return 0


@click.command()
@click.argument("names", metavar="[SERVICE]...", nargs=-1)
@click.option("--all-owners", is_flag=True, help="Also stop those that another owner started.")
@_with_project
def down(
    project: Project, names: tuple[str, ...], all_owners: bool, grace: float, as_json: bool
) -> None:
    """Stop the services that `sva up` started in this directory.

    Give SERVICE names from the Procfile to stop only those. It returns once all their processes
    are gone. `sva logs` still has their output.
    """
    jobs = project.jobs(UNFINISHED) + project.jobs(WITH_LEFTOVERS)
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
