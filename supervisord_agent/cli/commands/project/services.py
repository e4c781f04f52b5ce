"""A project's services as jobs. Only their labels tie them to it, so no file keeps state."""

import hashlib
import os
import re
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

from supervisord_agent_client import Client, Invalid, Job, NotFound
from supervisord_agent_client.records import UNFINISHED_STATES
from supervisord_agent_client.text import one_line

PROJECT = "sva.project"
SERVICE = "sva.service"
PORT = "sva.port"
DEFINITION = "sva.definition"
"""A digest of the command and the variables, which shows whether the files have changed."""

_ALL = 100_000


def digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:8]


class Project:
    def __init__(self, client: Client, directory: str) -> None:
        self.client = client
        self.directory = directory
        self.label = one_line(directory)

    def unfinished(self) -> list[Job]:
        return self._jobs(state=UNFINISHED_STATES)

    def with_leftovers(self) -> list[Job]:
        return self._jobs(with_leftovers=True)

    def _jobs(self, **filters: Any) -> list[Job]:
        """Of every owner, oldest first."""
        labels = {PROJECT: self.label}
        jobs = self.client.list(labels=labels, all_owners=True, limit=_ALL, **filters)
        return [job for job in reversed(jobs) if job.labels.keys() >= {SERVICE, PORT, DEFINITION}]

    def ports_in_use(self) -> set[str]:
        """By the services of any project."""
        jobs = self.client.list(UNFINISHED_STATES, all_owners=True, limit=_ALL)
        return {job.labels[PORT] for job in jobs if PORT in job.labels}

    def job_names(self, services: Collection[str]) -> dict[str, str]:
        """`shop.web` or, if another directory named `shop` has used that, `shop-1f3a9c07.web`."""
        stem = re.sub(r"[^\w-]+", "-", os.path.basename(self.directory))[:40].strip("-") or "app"
        if any(self._is_anothers(f"{stem}.{service}") for service in services):
            stem += f"-{digest(self.directory)}"
        return {service: f"{stem}.{service}" for service in services}

    def _is_anothers(self, name: str) -> bool:
        with suppress(NotFound):
            return self.client.get(name).labels.get(PROJECT) != self.label
        return False

    def stop(self, jobs: Sequence[Job], grace: float) -> list[Job]:
        # Threads let the grace periods overlap. After a Ctrl-C, closing the client ends them.
        pool = ThreadPoolExecutor(max_workers=64)
        stopped = list(pool.map(lambda job: self.client.cancel(job.id, grace), jobs))
        if own := [job.id for job in stopped if job.owner == self.client.owner]:
            self.client.ack(own)  # Whoever stopped them needs no news of it.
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
