"""A job's stored form, in two parts: what was asked, written once, and its progress.

The constants are the pieces of SQL that several queries share.
"""

from collections.abc import Callable, Container
from operator import attrgetter
from typing import Any

import msgspec
from msgspec.structs import replace

from supervisord_agent.files.job_folder import JobFolder
from supervisord_agent.system.processes import BOOT_ID
from supervisord_agent_client import Job
from supervisord_agent_client.protocol import wire

DEFAULT_QUEUE = "default"
# The queue that is stored for services, so that they take no slot from tasks.
SERVICES = ""

# Spelled exactly as in the partial index, or SQLite would not use it.
UNFINISHED = "state IN ('queued', 'running')"
RUNNING = f"{UNFINISHED} AND state = 'running'"
# For a row of `jobs` or `waiting`.
IS_SERVICE = f"queue = '{SERVICES}'"
# For a row of `waiting`: it is not in a paused queue, and waits for no other job.
UNBLOCKED = "blockers = 0 AND queue NOT IN paused"
# For a row of `waiting`: it has no delay, or the dispatcher has seen that end.
DUE = "due_at = ''"
# Given a JSON array.
ONE_OF = "IN (SELECT value FROM json_each(?))"
# For a row of `jobs`, and for a row of `events`: the whole job, in JSON.
ASKED = "(SELECT asked FROM submissions WHERE number = jobs.number)"
RECORD = f"json_patch({ASKED}, jobs.progress)"
RECORD_AT_EVENT = (
    f"json_patch(coalesce((SELECT {ASKED} FROM jobs WHERE id = events.job_id), '{{}}'), progress)"
)

_NEVER_CHANGE = {
    *("id", "key", "owner", "name", "labels", "command", "cwd", "kind", "timeout", "stderr"),
    *("stdin", "pty", "sandbox", "workspace", "writable", "launcher", "queue", "after"),
    *("after_any", "retries", "restart", "ready_when", "schedule", "previous_id", "created_at"),
    "dir",
}
# These options are not stored a second time, unless the job shows them in another form.
_SHOWN_OPTIONS = ("command", "key", "name", "labels", "cwd", "timeout", "stderr", "priority")

decode = msgspec.json.Decoder(Job).decode


def text(value: object) -> str:
    """JSON as text, since SQLite's JSON functions take no bytes."""
    return msgspec.json.encode(value).decode()


def _encoder(names: Container[str]) -> Callable[[Job], str]:
    """Makes JSON of these fields of a job, less those that have their default."""
    blank = Job(id="", key="", owner="", command="", cwd="", state="queued", created_at="", dir="")
    members = [
        (each.name, Any, None if each.required else getattr(blank, each.name))
        for each in msgspec.structs.fields(Job)
        if each.name in names
    ]
    part = msgspec.defstruct("Part", members, omit_defaults=True)
    values = attrgetter(*part.__struct_fields__)
    return lambda job: text(part(*values(job)))


_asked = _encoder(_NEVER_CHANGE)
progress = _encoder({*Job.__struct_fields__} - _NEVER_CHANGE)


def queue_of(job: Job) -> str:
    return SERVICES if job.is_service else job.queue or DEFAULT_QUEUE


def boot_of(job: Job) -> str | None:
    return BOOT_ID if job.state == "running" else None


def asked(job: Job) -> str:
    return _asked(replace(job, dir=""))


def load(home: str, record: str) -> Job:
    """Paths are filled in here, because homes can move."""
    job = decode(record)
    folder = JobFolder(home, job.id, job.attempt)
    for artifact in job.artifacts:
        if name := artifact["location"].partition(f"/jobs/{folder.name}/artifacts/")[2]:
            artifact["location"] = f"{folder.artifacts}/{name}"
    return replace(job, dir=folder.path)


def options(spec: wire.JobSpec, job: Job) -> str:
    """What `spec_of` needs besides the job. The environment is left out."""
    given = msgspec.to_builtins(replace(spec, env={}, extra_env={}))
    shown = _shown_options(job).items()
    return text(dict(item for item in given.items() if item not in shown))


def spec_of(job: Job, options: str) -> wire.JobSpec:
    return msgspec.convert(_shown_options(job) | msgspec.json.decode(options), wire.JobSpec)


def _shown_options(job: Job) -> dict[str, object]:
    return {"env": {}, **{name: getattr(job, name) for name in _SHOWN_OPTIONS}}
