"""A finished job's result files: finding them, hashing them and handing them out."""

import asyncio
import glob
import hashlib
import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from io import FileIO
from itertools import islice

from supervisord_agent.files.job_folder import JobFolder, open_at_once
from supervisord_agent.store.lifecycle import ResultFiles
from supervisord_agent_client import Artifact, Job, NotFound, OutputExpired, wire

_MAX_LISTED = 1000
_MAX_STEPS = 200_000
_STEPS_PER_BATCH = 200
_BLOCK = 4 << 20


async def collect(folder: JobFolder, spec: wire.JobSpec) -> ResultFiles:
    """It searches in short steps, so that a large tree holds up neither a thread nor a shutdown."""
    search = _search(folder, spec)
    found: dict[str, str] = {}
    shortfall = None
    for _ in range(_MAX_STEPS // _STEPS_PER_BATCH):
        steps = await asyncio.to_thread(lambda: list(islice(search, _STEPS_PER_BATCH)))
        for path, location in filter(None, steps):
            found[path if found.get(path, location) == location else location] = location
        if len(found) > _MAX_LISTED:
            shortfall = f"Only {_MAX_LISTED:,} of its result files are listed."
        if shortfall or len(steps) < _STEPS_PER_BATCH:
            break
    else:
        shortfall = "The search for its result files was too wide, and was cut short."
    listed = []
    for path, location in sorted(islice(found.items(), _MAX_LISTED)):
        with suppress(OSError):  # It has gone, or may not be read.
            listed.append(await _hash(path, location))
    return ResultFiles(listed, shortfall)


def _search(folder: JobFolder, spec: wire.JobSpec) -> Iterator[tuple[str, str] | None]:
    """Each file's name and location, and `None` for a step that found none."""
    cwd = os.fsdecode(wire.to_bytes(spec.cwd))
    for root, pattern in [(folder.artifacts, "."), *((cwd, each) for each in spec.artifacts)]:
        parts = [part for part in pattern.split("/") if part]
        for path in map(os.path.normpath, _match(root, "/" * pattern.startswith("/"), parts)):
            location = os.path.join(root, path)
            is_utf8 = os.fsencode(location).decode(errors="replace") == location
            yield (path, location) if is_utf8 and os.path.isfile(location) else None


def _match(root: str, path: str, parts: list[str]) -> Iterator[str]:
    """The matching files. It also yields each folder that it visits, so the search can pause.

    A matching folder matches all below it. `glob` would follow links under `**`, and those in a
    workspace often form cycles.
    """
    top = os.path.join(root, path)
    if not parts or parts == ["**"]:
        yield path
        for directory, _, names in os.walk(top):
            below = os.path.join(path, os.path.relpath(directory, top))
            yield from (os.path.join(below, name) for name in (".", *names))
    elif parts[0] == "**":
        for directory, subfolders, _ in os.walk(top):
            subfolders[:] = [name for name in subfolders if not name.startswith(".")]
            yield from _match(root, os.path.join(path, os.path.relpath(directory, top)), parts[1:])
    else:
        yield "."
        for name in glob.iglob(parts[0], root_dir=top):
            yield from _match(root, os.path.join(path, name), parts[1:])


def _open(location: str) -> FileIO:
    file = FileIO(location, opener=open_at_once)
    if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        file.close()
        raise OSError("not a regular file")
    return file


async def _hash(path: str, location: str) -> Artifact:
    """It reads block by block, so that a huge file holds up neither a thread nor a shutdown."""
    digest, size = hashlib.sha256(), 0

    def absorb(count: int) -> int:
        digest.update(block := file.read(count))
        return len(block)

    with await asyncio.to_thread(_open, location) as file:
        end = os.fstat(file.fileno()).st_size  # A leftover process may keep writing.
        while size < end and (count := await asyncio.to_thread(absorb, min(_BLOCK, end - size))):
            size += count
    return Artifact(path=path, location=location, size=size, sha256=digest.hexdigest())


def read(job: Job, op: wire.Download) -> bytes:
    """The next piece of a listed file, as it is now. It blocks."""
    artifact = next((each for each in job.artifacts if each["path"] == op.path), None)
    if artifact is None:
        raise NotFound(f"Job {job.id} has no result file {op.path!r}. See its artifacts.", job.id)
    try:
        with _open(artifact["location"]) as file:
            count = max(0, min(wire.MAX_READ, artifact["size"] - op.offset))
            return os.pread(file.fileno(), count, op.offset)
    except OSError as error:
        raise OutputExpired(
            f"The result file {artifact['location']} can no longer be read ({error}). "
            "Run the job again.",
            job.id,
        ) from None
