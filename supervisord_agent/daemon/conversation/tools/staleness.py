"""Whether a job's result is about the code that is there now."""

import asyncio
import os
import re
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from datetime import datetime

from supervisord_agent.files import project
from supervisord_agent.store.validation import shown
from supervisord_agent.system import mounts
from supervisord_agent_client import Job, SvaError
from supervisord_agent_client.protocol.conversation import Changed

from ... import directories
from ...worker import Worker

_SEARCH_SECONDS = 1.0
_PATIENCE = 3.0
_MOST_NAMED = 5
_CD = re.compile(r"""\s*\(?\s*cd +["']?([^;&|\n"'$`]+?)["']? *(?:&&|[;\n])""")
_OUTPUT_FILE = re.compile(
    r"""(?:>|\btee (?:-a )?|\s-o |\s--[\w-]*(?:out|report|junit|log)[\w-]*[= ]) *"""
    r"""["']?([^\s;&|()"']+)"""
)

_worker = Worker("sva-changes")


async def changed_files(
    jobs: Collection[Job], home: str, *, ended: bool = False
) -> dict[str, Changed]:
    """By id, the tasks whose project has changed since they began, or else since they `ended`."""
    moments: dict[project.Place, dict[str, float]] = {}
    for job in jobs:
        moment = job.finished_at if ended else job.started_at
        if moment and job.state not in ("cancelled", "lost", "skipped") and not job.is_service:
            since = datetime.fromisoformat(moment).timestamp()
            moments.setdefault(_place_of(job), {})[job.id] = since
    searches = (_search(each, min(times.values()), home) for each, times in moments.items())
    by_id, found = {job.id: job for job in jobs}, {}
    for changes, times in zip(await asyncio.gather(*searches), moments.values(), strict=True):
        for job_id, since in times.items():
            changed = [path for path, at in changes.times.items() if at > since]
            paths = _not_its_own(by_id[job_id], changed)
            if paths or not changes.is_complete:
                found[job_id] = Changed(paths[:_MOST_NAMED], len(paths))
    return found


def _place_of(job: Job) -> project.Place:
    """Models begin most commands with a `cd`. A sandbox may hide all but the workspace."""
    if job.sandbox:
        return project.Place(job.workspace or job.cwd, may_go_up=False)
    target = cd[1] if (cd := _CD.match(job.command[:4096])) else ""
    target = os.path.expanduser(target) if target.startswith("~/") else target
    return project.Place(os.path.join(job.cwd, target))


async def _search(place: project.Place, since: float, home: str) -> project.Changes:
    avoid = {home, *map(os.fsdecode, mounts.remote())}
    with suppress(TimeoutError, SvaError, OSError):
        async with asyncio.timeout(_PATIENCE):
            if not await directories.why_unreachable(os.fsencode(place.directory)):
                return await _worker.call(project.changes, place, since, _SEARCH_SECONDS, avoid)
    return project.Changes({}, is_complete=False)


def _not_its_own(job: Job, paths: list[str]) -> list[str]:
    """Without the files it names as output. Rare kinds go first: a job writes many alike."""
    own = set(map(os.path.basename, _OUTPUT_FILE.findall(job.command[:4096])))
    paths = [path for path in paths if os.path.basename(path) not in own]
    kinds = Counter(os.path.splitext(path)[1] for path in paths)
    paths.sort(key=lambda path: (kinds[os.path.splitext(path)[1]], path))
    inside = os.path.join(job.cwd, "")
    return [shown(os.fsencode(path.removeprefix(inside))) for path in paths]
