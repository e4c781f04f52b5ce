"""A project's services as jobs. Only their labels tie them to it, so no file keeps state."""

import hashlib
import os
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress

from supervisord_agent.cli.commands.cancel import cancel_in_parallel
from supervisord_agent.cli.exit_codes import acknowledge
from supervisord_agent.cli.selection import UNFINISHED, WITH_LEFTOVERS, Filters, list_all
from supervisord_agent_client import Client, Invalid, Job, NotFound
from supervisord_agent_client.text import one_line

PROJECT = "sva.project"
SERVICE = "sva.service"
PORT = "sva.port"
DEFINITION = "sva.definition"
"""A digest of the command and the variables, which shows whether the files have changed."""


def digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:8]


class Project:
    def __init__(self, client: Client, directory: str) -> None:
        self.client = client
        self.directory = directory
        self.label = one_line(directory)

    def unfinished(self) -> list[Job]:
        return self._jobs(UNFINISHED)

    def with_leftovers(self) -> list[Job]:
        return self._jobs(WITH_LEFTOVERS)

    def _jobs(self, filters: Filters) -> list[Job]:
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


@contextmanager
def current_project(owner: str | None, home: str | None) -> Iterator[Project]:
    with Client(owner, home=home) as client:
        if client.host:
            raise Invalid(
                f"A project is a directory of this machine, but SVA_HOST is {client.host}. "
                "Unset it, or log in there and run this."
            )
        yield Project(client, os.getcwd())
