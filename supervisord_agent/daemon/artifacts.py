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

from supervisord_agent_client import Artifact, Job, NotFound, OutputExpired, wire

from ..keeper.folder import JobFolder, open_at_once
from .submission import shown

MAX_LISTED = 1000

_BLOCK = 4 << 20


async def collect(folder: JobFolder, spec: wire.JobSpec) -> list[Artifact]:
    found = await asyncio.to_thread(lambda: dict(islice(_find(folder, spec), MAX_LISTED)))
    listed = []
    for path, location in sorted(found.items()):
        with suppress(OSError):  # It has gone, or may not be read.
            listed.append(await _hash(path, location))
    return listed


def _find(folder: JobFolder, spec: wire.JobSpec) -> Iterator[tuple[str, str]]:
    """Each file's name and location. One that is not UTF-8 cannot be named, and is left out."""
    cwd = os.fsdecode(wire.to_bytes(spec.cwd))
    own = (
        os.path.relpath(f"{directory}/{name}", folder.artifacts)
        for directory, _, names in os.walk(folder.artifacts)
        for name in names
    )
    matched = (
        path
        for pattern in spec.artifacts
        for path in glob.iglob(pattern, root_dir=cwd, recursive=True)
    )
    taken: dict[str, str] = {}
    for root, paths in ((folder.artifacts, own), (cwd, matched)):
        for path in map(os.path.normpath, paths):
            location = os.path.join(root, path)
            if shown(os.fsencode(location)) == location and os.path.isfile(location):
                name = path if taken.get(path, location) == location else location
                if name not in taken:
                    taken[name] = location
                    yield name, location


def _open(location: str) -> FileIO:
    file = FileIO(location, opener=open_at_once)
    if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        file.close()
        raise OSError("not a regular file")
    return file


async def _hash(path: str, location: str) -> Artifact:
    """A block a hop, so that a huge file neither keeps a thread nor delays the daemon's exit."""
    digest, size = hashlib.sha256(), 0

    def absorb(count: int) -> int:
        digest.update(block := file.read(count))
        return len(block)

    with await asyncio.to_thread(_open, location) as file:
        end = os.fstat(file.fileno()).st_size  # Fixed now: a leftover process may write on.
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
