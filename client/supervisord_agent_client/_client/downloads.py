"""Fetching a result file through the daemon, which may be on another machine."""

import os
from contextlib import closing
from typing import TYPE_CHECKING

from ..home import StrPath, to_path
from ..protocol import wire
from ..protocol.errors import Invalid, NotFound, OutputExpired, StorageError
from ..protocol.records import Artifact, Job
from .base import BaseClient
from .link import Steps, in_thread

if TYPE_CHECKING:
    from pathlib import Path


def download(self: BaseClient, id: str, path: str, to: StrPath) -> Steps["Path"]:
    """Copy one of a job's `artifacts` to the file `to`, or into that folder.

    The file appears only once it is complete and matches any SHA-256 that the job lists.
    """
    job = yield from self._ask(wire.Wait([id]))
    listed = {artifact["path"]: artifact for artifact in job.artifacts}
    if (artifact := listed.get(path)) is None:
        have = f"Choose from {', '.join(list(listed)[:20])}." if listed else "It lists none."
        advice = have if job.done else "They are listed when it ends, so wait for it."
        raise NotFound(f"Job {job.id} has no result file {path!r}. {advice}", job.id)
    target = to_path(os.path.expanduser(to))
    if os.fspath(to).endswith("/") or (yield from in_thread(os.path.isdir, target)):
        target = yield from in_thread(_path_inside, target, to_path(path).name)
    return (yield from _copy(self, job, artifact, target))


def download_all(self: BaseClient, id: str, to: StrPath) -> Steps[list["Path"]]:
    """Copy all of a job's `artifacts` into the folder `to`, each in its own folders."""
    job = yield from self._ask(wire.Wait([id]))
    if not job.artifacts:
        advice = "Name them with --artifacts." if job.done else "Wait for it to end."
        raise NotFound(f"Job {job.id} lists no result files. {advice}", job.id)
    folder = to_path(os.path.expanduser(to)).absolute()
    sources = yield from in_thread(
        lambda: {_path_inside(folder, each["path"]): each for each in job.artifacts}
    )
    if len(sources) < len(job.artifacts):
        raise Invalid("Two of the files would land on one path. Download each by its PATH.")
    copies = []
    for target, artifact in sources.items():
        copies.append((yield from _copy(self, job, artifact, target)))
    if job.artifacts_partial:
        raise OutputExpired(
            f"Copied {len(copies):,} files to {folder}, but job {job.id} may have made more. "
            f"{job.reason} Pack the files into one archive in the job, or copy them yourself.",
            job.id,
        )
    return copies


def _path_inside(folder: "Path", listed: str) -> "Path":
    """A result file may come from anywhere, but its copy must not leave the folder."""
    path = folder.joinpath(*(part for part in listed.split("/") if part != ".."))
    if not to_path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder)):
        raise Invalid(
            f"A link leads {path} out of {folder}, so nothing was copied. Choose another folder, "
            "or download that file by its PATH and name the copy."
        )
    return path


def _copy(self: BaseClient, job: Job, artifact: Artifact, target: "Path") -> Steps["Path"]:
    # Imported late: these cost every other caller milliseconds.
    import hashlib

    from ..whole_file import Draft

    digest, offset = hashlib.sha256(), 0
    try:
        with closing((yield from in_thread(Draft, target))) as draft:
            while offset < artifact["size"]:
                data = yield from self._ask(wire.Download(job.id, artifact["path"], offset))
                if not data:
                    break
                yield from in_thread(draft.write, data)
                yield from in_thread(digest.update, data)
                offset += len(data)
            if artifact["sha256"] not in ("", digest.hexdigest()):
                raise OutputExpired(
                    f"{artifact['location']} has changed since job {job.id} ended, so it was not "
                    "copied. Write files to $SVA_ARTIFACTS, where later jobs leave them alone.",
                    job.id,
                )
            yield from in_thread(draft.commit)
    except OSError as error:
        raise StorageError(f"Cannot write {target}: {error.strerror}. Choose another.") from None
    return target
