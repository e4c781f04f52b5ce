"""A finished job's result files: finding them, hashing them and handing them out.

The job keeps its slot meanwhile, or the next one could overwrite the files. So the work is bounded,
and whatever cuts it short only adds a sentence to the job's `reason`.
"""

import asyncio
import glob
import hashlib
import logging
import os
import stat
import time
from collections.abc import Awaitable, Iterator, Sequence
from datetime import datetime
from functools import partial
from io import FileIO
from itertools import chain
from pathlib import PurePath

from supervisord_agent.files.formats import ExitRecord
from supervisord_agent.files.job_folder import JobFolder, open_at_once
from supervisord_agent.keeper.sandbox.settings import is_in
from supervisord_agent.store.lifecycle import ResultFiles
from supervisord_agent.system import linux, mounts
from supervisord_agent_client import Artifact, Job, NotFound, OutputExpired, SvaError
from supervisord_agent_client.protocol import wire

from .. import directories
from ..worker import run_in_steps

_MAX_LISTED = 1000
_MAX_STEPS = 200_000
_MAX_HASHED = 1 << 30
_TIMEOUT = 10.0
_TIME_TO_REPLY = 0.5
# A file that changed this long after the job's end, as while no daemon ran, is someone else's.
_LAST_WRITES = 1.0
_TIMED_OUT = "Listing and hashing its result files was stopped after {:g} s."
_BLOCK = 256 << 10

log = logging.getLogger(__name__)


async def collect(
    folder: JobFolder, pending_spec: Awaitable[wire.JobSpec], exit_record: ExitRecord
) -> ResultFiles:
    """It never fails, because the job must end."""
    found, failure = _Collection(folder, exit_record), None
    try:
        async with asyncio.timeout(_TIMEOUT):
            deadline = time.monotonic() + _TIMEOUT - _TIME_TO_REPLY
            await run_in_steps(found.search(spec := await pending_spec))
            if await found.admit_mounts():  # Only a worker may enter them.
                found = await directories.worker.call(partial(found.start_over, spec, deadline))
            else:
                await run_in_steps(found.hash())
    except TimeoutError:
        failure = _TIMED_OUT.format(_TIMEOUT)
    except Exception as error:
        is_bug = not isinstance(error, OSError | SvaError)
        log.warning("Job %s: cannot list its result files: %r", folder.name, error, exc_info=is_bug)
        failure = f"Listing its result files failed: {error!r}."
    # Copies, because after a time-out the thread may still be at work.
    files = [each.copy() for _, each in sorted(found.files.copy().items())]
    shortfalls = found.shortfalls.copy()
    if failure:
        shortfalls[failure] = not found.is_searched or bool(found.avoided)
    return ResultFiles(files, " ".join(shortfalls) or None, any(shortfalls.values()))


class _Collection:
    """At first it stays out of remote mounts, because one that hangs would block a thread."""

    def __init__(self, folder: JobFolder, exit_record: ExitRecord) -> None:
        self.files: dict[str, Artifact] = {}
        self.shortfalls: dict[str, bool] = {}
        """Sentences for the job's `reason`, each with whether it means that a file is missing."""
        self.is_searched = False
        self.avoided: dict[bytes, bytes] = {}
        """The first path that led into each of those mounts."""
        self._avoid = set(mounts.remote())
        self._folder = folder
        self._sandbox = exit_record.get("sandbox")
        self._ended = datetime.fromisoformat(exit_record["finished_at"]).timestamp()

    async def admit_mounts(self) -> bool:
        """From now on, avoid only those that hang. Returns whether it has met any others."""
        causes = await asyncio.gather(*map(directories.why_unreachable, self.avoided.values()))
        for cause in filter(None, causes):
            self._note_missing(f"Some result files are not listed. {cause}")
        self._avoid = {point for point, cause in zip(self.avoided, causes, strict=True) if cause}
        return not all(causes)

    def start_over(self, spec: wire.JobSpec, deadline: float) -> "_Collection":
        self.files, self.avoided, self.is_searched = {}, {}, False
        if any(time.monotonic() > deadline for _ in chain(self.search(spec), self.hash())):
            self.shortfalls[_TIMED_OUT.format(_TIMEOUT)] = not self.is_searched
        return self

    def search(self, spec: wire.JobSpec) -> Iterator[None]:
        cwd = os.fsdecode(wire.to_bytes(spec.cwd))
        globs = [(self._folder.artifacts, "."), *((cwd, each) for each in spec.artifacts)]
        steps = (
            (root, path)
            for root, pattern in globs
            for path in self._match(root, "", PurePath(pattern).parts)
        )
        for count, (root, path) in enumerate(steps):
            if count == _MAX_STEPS:
                self._note_missing(
                    "The search for its result files was too wide, and was cut short."
                )
                break
            if path is not None:
                self._add(root, os.path.normpath(path))
            if len(self.files) > _MAX_LISTED:
                self.files.popitem()
                self._note_missing(f"Only {_MAX_LISTED:,} of its result files are listed.")
                break
            yield
        self.is_searched = True

    def hash(self) -> Iterator[None]:
        budget = _MAX_HASHED
        for artifact in sorted(self.files.values(), key=lambda each: each["size"]):
            if (budget := budget - artifact["size"]) < 0:
                unhashed = f"Result files past the first {_MAX_HASHED >> 30} GiB have no sha256."
                self.shortfalls[unhashed] = False
                return
            try:
                yield from _hash(artifact, sandboxed=self._sandbox is not None)
            except OSError as error:
                del self.files[artifact["path"]]
                self._note_left_out(error)

    def _note_missing(self, sentence: str) -> None:
        self.shortfalls[sentence] = True

    def _note_left_out(self, error: OSError) -> None:
        if not isinstance(error, FileNotFoundError | NotADirectoryError):
            self._note_missing(f"Some result files are not listed: {error.strerror or error}.")

    def _may_touch(self, path: str) -> bool:
        try:
            mounts.links_in(os.fsencode(path), self._avoid)
        except mounts.EntersMount as entering:
            self.avoided.setdefault(*entering.args)
            return False
        return True

    def _add(self, root: str, path: str) -> None:
        if not self._may_touch(location := os.path.join(root, path)):
            return
        if (sandbox := self._sandbox) is not None:
            # Or a link would make the daemon hand out a file that the sandbox hides.
            location, own = os.path.realpath(location), os.path.realpath(self._folder.artifacts)
            is_shown = not is_in(location, *sandbox["hidden"])
            if not (is_in(location, own) or (is_shown and is_in(location, *sandbox["writable"]))):
                self._note_missing(
                    "Result files outside its sandbox's writable paths are not listed."
                )
                return
        try:
            status = os.stat(location)
        except OSError as error:
            self._note_left_out(error)
            return
        if not stat.S_ISREG(status.st_mode):
            return
        is_late = self._ended + _LAST_WRITES < status.st_mtime <= time.time()
        if is_late and root != self._folder.artifacts:
            self._note_missing("Result files that were changed after it ended are not listed.")
        elif os.fsencode(location).decode(errors="replace") != location:
            self._note_missing("Result files whose names are not UTF-8 are not listed.")
        else:
            if path in self.files and self.files[path]["location"] != location:
                path = location
            self.files[path] = Artifact(
                path=path, location=location, size=status.st_size, sha256="", mtime=status.st_mtime
            )

    def _match(self, root: str, path: str, parts: Sequence[str]) -> Iterator[str | None]:
        """The matching paths, and `None` for each step that found none.

        A matching folder matches all below it. `glob` would follow links under `**`, and those in a
        workspace often form cycles. `os.walk` recurses, and reads a whole folder in one step.
        """
        if parts and parts[0] != "**":
            yield None
            if self._may_touch(os.path.join(root, path, parts[0])):
                for name in glob.iglob(parts[0], root_dir=os.path.join(root, path)):
                    yield from self._match(root, os.path.join(path, name), parts[1:])
            return
        if not self._may_touch(top := os.path.join(root, path)):
            return
        everything, folders = len(parts) <= 1, [(path, os.path.realpath(top))]
        if everything:
            yield path
        while folders:
            folder, real = folders.pop()
            # No link is followed below `top`, so the path need not be resolved again.
            if os.fsencode(real) in self._avoid and not self._may_touch(real):
                continue
            if not everything:
                yield from self._match(root, folder, parts[1:])
            try:
                with os.scandir(os.path.join(root, folder)) as entries:
                    for entry in entries:
                        below = os.path.join(folder, entry.name)
                        if not entry.is_dir(follow_symlinks=False):
                            if everything:
                                yield below
                        elif everything or not entry.name.startswith("."):
                            folders.append((below, os.path.join(real, entry.name)))
                            yield None
            except OSError as error:
                if everything:
                    self._note_left_out(error)


def _open(location: str, sandboxed: bool) -> FileIO:
    file = FileIO(location, opener=open_at_once)
    if sandboxed and linux.path_of(file.fileno()) != os.fsencode(location):
        file.close()
        raise OSError("it has been replaced by a link")
    if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        file.close()
        raise OSError("not a regular file")
    return file


def _hash(artifact: Artifact, sandboxed: bool) -> Iterator[None]:
    """It stops at the listed size, because a leftover process may keep writing."""
    digest, size = hashlib.sha256(), 0
    with _open(artifact["location"], sandboxed) as file:
        while block := file.read(min(_BLOCK, artifact["size"] - size)):
            digest.update(block)
            size += len(block)
            yield
    artifact.update({"size": size, "sha256": digest.hexdigest()})
    del artifact["mtime"]


async def read(job: Job, op: wire.Download) -> bytes:
    """The next piece of a listed file, as it is now."""
    for artifact in job.artifacts:
        if artifact["path"] == op.path:
            reading = partial(_read, job, artifact, op.offset)
            return await directories.use(os.fsencode(artifact["location"]), reading)
    raise NotFound(f"Job {job.id} has no result file {op.path!r}. See its artifacts.", job.id)


def _read(job: Job, artifact: Artifact, offset: int) -> bytes:
    try:
        with _open(artifact["location"], job.sandbox is not None) as file:
            count = max(0, min(wire.MAX_READ, artifact["size"] - offset))
            piece, now = os.pread(file.fileno(), count, offset), os.fstat(file.fileno())
        as_listed = now.st_size == artifact["size"] and now.st_mtime == artifact.get("mtime")
        if not artifact["sha256"] and not as_listed:  # The client has no hash to check.
            raise OSError("it has changed since the job ended")
        return piece
    except OSError as error:
        raise OutputExpired(
            f"The result file {artifact['location']} can no longer be read ({error}). "
            "Run the job again.",
            job.id,
        ) from None
