"""The one way to select jobs: by ids and names, by filters, or by both."""

import functools
import inspect
import os
import sys
from typing import Any, NamedTuple

import click

from supervisord_agent_client import Client, Invalid, Job, State
from supervisord_agent_client.protocol.records import UNFINISHED_STATES

from . import options
from .completion import job_ids, queue_names
from .display.printing import given, hint, tell
from .options import Command, Decorator, find_job, repeated_option

Filters = dict[str, Any]
"""Arguments of `Client.list`."""

RUNNING: Filters = {"state": "running"}
UNFINISHED: Filters = {"state": UNFINISHED_STATES}
WITH_LEFTOVERS: Filters = {"with_leftovers": True}
IN_OWN_INBOX: Filters = {"unread": True, "all_owners": False}

MOST_LISTED = 100_000

_ID_HELP = "An ID is a job's id, the start of one, or its name. A job must pass every filter."
_OWN = "Filters select only your own jobs, unless you add --all-owners."
_ANYONES = "Filters select every owner's jobs, unless --owner names one."


class Selection(NamedTuple):
    ids: tuple[str, ...]
    everything: bool
    states: tuple[State, ...]
    labels: dict[str, str]
    names: tuple[str, ...]
    queues: tuple[str, ...]
    all_owners: bool

    @property
    def has_filters(self) -> bool:
        return bool(self.everything or self.states or self.labels or self.names or self.queues)

    @property
    def is_one_job(self) -> bool:
        """Whether one ID was typed. The output's form must not depend on how many jobs match."""
        return len(self.ids) == 1 and not self.has_filters

    @property
    def is_batch(self) -> bool:
        """Whether it has more than --all or --queue. Jobs that have ended then count too."""
        return bool(self.ids or self.states or self.labels or self.names)

    @property
    def filters(self) -> Filters:
        """The selection without its IDs, as arguments of `Client.list`."""
        return {
            "state": self.states,
            "labels": self.labels,
            "name": self.names,
            "queue": self.queues,
            "all_owners": self.all_owners or bool(self.ids),
        }

    def jobs(self, client: Client, *defaults: Filters, **always: Any) -> list[Job]:
        """The selected jobs, each once: in the order of the IDs, or else oldest first.

        Without IDs or --state, a job must also match one of `defaults`, such as `RUNNING`.
        `always` holds more filters, which apply unless IDs are given.
        """
        if self.ids:
            # Find every job before acting on any, so that a typo changes nothing.
            named = {job.id: job for job in (find_job(client, each) for each in self.ids)}
            if not self.has_filters:
                return list(named.values())
            passed = {job.id for job in list_all(client, self.filters | {"ids": list(named)})}
            return [job for job in named.values() if job.id in passed]
        if not self.has_filters:
            raise click.UsageError("Say which jobs: give an ID, --all, or a filter such as --name.")
        filters = self.filters | always
        listings = defaults if defaults and not self.states else [{}]
        found = {job.id: job for each in listings for job in list_all(client, filters | each)}
        found.pop(os.environ.get("SVA_JOB_ID", ""), None)  # A job must not stop or await itself.
        if not found:
            self.check_queues(client)
        return sorted(found.values(), key=lambda job: job.created_at)

    def passes(self, job: Job, owner: str) -> bool:
        """Whether the filters select a job that started after `jobs` was called."""
        queue = None if job.is_service else job.queue or "default"
        return (
            (self.all_owners or job.owner == owner)
            and (not self.states or job.state in self.states)
            and (not self.names or job.name in self.names)
            and (not self.queues or queue in self.queues)
            and self.labels.items() <= job.labels.items()
            and job.id != os.environ.get("SVA_JOB_ID")
        )

    def check_queues(self, client: Client) -> None:
        """A misspelt queue must not pass for an empty one."""
        known = [queue.name for queue in client.queues()] if self.queues else []
        for name in self.queues:
            if name not in known:
                raise Invalid(f"There is no queue {name!r}. Give one of: {', '.join(known)}.")

    def tell_none(self, adjective: str) -> None:
        """Say that nothing was selected. `adjective` describes the command's jobs: "running"."""
        kind = "job" if self.ids or self.states else f"{adjective} job".lstrip()
        if self.all_owners or self.ids:
            tell(f"no {kind} matches. {hint('list')} shows the jobs.")
        else:
            tell(f"no {kind} of yours matches. --all-owners selects other owners' jobs too.")


def list_all(client: Client, filters: Filters, most: int = sys.maxsize) -> list[Job]:
    jobs = client.list(**filters, limit=min(most, MOST_LISTED))
    if len(jobs) == MOST_LISTED < most:
        jobs += list_all(client, filters | {"before": jobs[-1].id}, most - MOST_LISTED)
    return jobs


def selects_jobs(*, changes: bool) -> Decorator:
    """Adds the IDs and the filters, and passes them as `selection`.

    If the command `changes` jobs, its filters select only the caller's own.
    """
    whose = "Select other owners' jobs too." if changes else "The default, unless --owner is given."

    def decorate(command: Command) -> Command:
        @click.argument("ids", nargs=-1, metavar="[ID]...", shell_complete=job_ids)
        @click.option("-a", "--all", "everything", is_flag=True, help="Select with no filter.")
        @options.choices_option("--state", "states", State, "Select by state")
        @options.pairs_option("--label", "labels", "Select jobs that have every such label.")
        @repeated_option("--name", "names", "Select all jobs with this name, not only the newest.")
        @repeated_option(
            "--queue", "queues", "Select this queue's jobs.", shell_complete=queue_names
        )
        @click.option("--all-owners", is_flag=True, help=whose)
        @functools.wraps(command)
        def selecting(**arguments: Any) -> int | None:
            if not changes and not given.owner:
                arguments["all_owners"] = True
            selection = Selection(*map(arguments.pop, Selection._fields))
            return command(selection=selection, **arguments)

        rule = _OWN if changes else _ANYONES
        selecting.__doc__ = f"{inspect.getdoc(command)}\n\n{_ID_HELP} {rule}"
        return selecting

    return decorate
