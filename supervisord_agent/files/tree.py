"""Measuring and deleting whatever a job has left in a folder.

`os.walk` and `shutil.rmtree` recurse, so they fail in a folder that is 1,000 deep. This walk holds
one folder open at a time and names nothing by its full path, so no depth is too great.
"""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class Walk:
    """Iterate over it to do the work in small steps. It goes on after an error."""

    def __init__(self, path: str, *, delete: bool = False) -> None:
        self.bytes = 0
        """The disk space of what it has found, or with `delete`, of what it has deleted."""
        self.error: OSError | None = None
        """The first failure."""
        self.path = path
        self._delete = delete
        self._here = -1

    def __iter__(self) -> Iterator[None]:
        parent, top = os.path.split(self.path)
        try:
            self._here = os.open(parent, os.O_RDONLY | os.O_DIRECTORY)
            yield from self._walk(top)
        except OSError as error:
            self._note(error)
        finally:
            if self._here >= 0:
                os.close(self._here)

    def _walk(self, top: str) -> Iterator[None]:
        # For each folder on the way here: its status, and the subfolders that are still to do.
        tops = [top]
        trail = [(os.fstat(self._here), tops)]
        while tops:
            yield
            status, subfolders = trail[-1]
            if not subfolders:
                trail.pop()
                above, subfolders = trail[-1]
                self._move_to("..")
                if not os.path.samestat(above, os.fstat(self._here)):
                    raise OSError("a folder was moved meanwhile")
                self._visit(subfolders.pop())
            elif self._enter(subfolders[-1], status):
                found: list[str] = []
                trail.append((os.fstat(self._here), found))
                yield from self._visit_files(found)
            else:
                self._visit(subfolders.pop())

    def _visit_files(self, subfolders: list[str]) -> Iterator[None]:
        with os.scandir(self._here) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    subfolders.append(entry.name)
                else:
                    self._visit(entry.name)
                yield

    def _enter(self, name: str, above: os.stat_result) -> bool:
        try:
            status = os.lstat(name, dir_fd=self._here)
            # What a job has mounted here is not the job's own.
            if not stat.S_ISDIR(status.st_mode) or status.st_dev != above.st_dev:
                return False
            # A job can leave read-only folders, as Go's and Nix's tools do, or unreadable ones.
            needed = 0o700 if self._delete else 0o500
            if status.st_mode & needed != needed:
                with suppress(PermissionError):
                    os.chmod(name, stat.S_IMODE(status.st_mode) | needed, dir_fd=self._here)
            os.lstat(f"{name}/..", dir_fd=self._here)  # Make sure that we can get out again.
            self._move_to(name)
        except OSError as error:
            self._note(error)
            return False
        return True

    def _move_to(self, name: str) -> None:
        old, self._here = self._here, os.open(name, _FOLDER, dir_fd=self._here)
        os.close(old)

    def _visit(self, name: str) -> None:
        try:
            status = os.lstat(name, dir_fd=self._here)
            if self._delete:
                remove = os.rmdir if stat.S_ISDIR(status.st_mode) else os.unlink
                remove(name, dir_fd=self._here)
            self.bytes += 512 * status.st_blocks
        except OSError as error:
            self._note(error)

    def _note(self, error: OSError) -> None:
        if not isinstance(error, FileNotFoundError):
            self.error = self.error or error


def remove(path: str) -> None:
    """Delete as much of it as can be deleted."""
    for _ in Walk(path, delete=True):
        pass
