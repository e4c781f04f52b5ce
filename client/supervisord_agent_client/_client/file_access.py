"""Reading and writing a box's files in pieces. This runs on the box, as whoever reached it.

No step depends on an open file or a connection, so any of them can be sent again after a cut.
"""

import errno
import os
import stat
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from ..home import Home
from ..protocol.errors import SvaError
from ..whole_file import Draft, sync_folder
from .origin import own_umask

PIECE = 256 << 10

ABANDONED_AFTER = 3600.0
"""A draft that nobody has written to for this long is deleted."""

# Two changes this close together can leave a file with the same times.
_CLOCK_STEP = 0.05


class Version(Struct, frozen=True):
    inode: int
    size: int
    changed: int


class Outcome(Struct, omit_defaults=True):
    version: Version | None = None
    data: bytes = b""
    mode: int = 0
    is_fresh: bool = False
    """It changed so recently that `version` may not show another change."""
    error: str | None = None
    """The name of an errno, whose number may differ on the client's system."""
    message: str | None = None


class Step(Struct, tag=True):
    path: bytes

    def carry_out(self, directory: bytes, home: Home) -> Outcome:
        """A relative path starts from `directory`."""
        try:
            return self._act(os.path.join(directory, os.path.expanduser(self.path)), home)
        except OSError as error:
            return Outcome(error=errno.errorcode[error.errno or errno.EIO], message=error.strerror)

    def _act(self, path: bytes, home: Home) -> Outcome:
        raise NotImplementedError


class Read(Step):
    offset: int
    size: Annotated[int, Meta(ge=0, le=PIECE)]

    def _act(self, path: bytes, home: Home) -> Outcome:
        with _opened(path) as file:
            before, data, after = os.fstat(file), self._read(file), os.fstat(file)
            is_steady = _version(before) == _version(after)
            if is_steady and data and not after.st_size:
                return Outcome(None, data)  # The kernel's own files have no size, and no versions.
            is_fresh = not is_steady or abs(time.time() - before.st_ctime) < _CLOCK_STEP
            if is_fresh and self.offset == 0 and len(data) < self.size:
                # Check a small file here. By the client's next step, a busy one would have changed.
                is_fresh = not self._read(file).startswith(data)
        return Outcome(_version(after), data, after.st_mode & 0o777, is_fresh)

    def _read(self, file: int) -> bytes:
        data = b""
        while more := os.pread(file, self.size - len(data), self.offset + len(data)):
            data += more
        return data


class Verify(Step):
    """Fail unless the file still begins with what was read."""

    size: int
    checksum: int

    def _act(self, path: bytes, home: Home) -> Outcome:
        checksum = 0
        with _opened(path) as file:
            for offset in range(0, self.size, PIECE):
                data = os.pread(file, min(PIECE, self.size - offset), offset)
                checksum = zlib.crc32(data, checksum)
        if checksum != self.checksum:
            raise changed()
        return Outcome()


class Writing(Step):
    token: Annotated[str, Meta(pattern="^[0-9a-f]{24}$")]

    def _draft(self, path: bytes) -> Path:
        return _real_path(path).with_name(f".sva-{self.token}")

    def _note(self, home: Home) -> Path:
        """A link to the draft, by which it is found if its client never comes back."""
        return home.path / "drafts" / self.token


class Write(Writing):
    offset: int
    data: bytes
    mode: int | None = None
    """For a file that is new, before the umask."""

    def _act(self, path: bytes, home: Home) -> Outcome:
        draft = self._draft(path)
        if self.offset == 0 and not draft.exists():
            self._begin(path, draft, home)
        try:
            with open(draft, "r+b", opener=_open_no_link) as file:
                if (found := os.fstat(file.fileno())).st_size < self.offset:
                    raise _draft_lost()
                file.seek(self.offset)
                file.write(self.data)
        except FileNotFoundError:
            raise _draft_lost() from None
        return Outcome(_version(found))

    def _begin(self, path: bytes, draft: Path, home: Home) -> None:
        if os.path.basename(path) in (b"", b".", b"..") or os.path.isdir(path):
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
        with suppress(FileNotFoundError):
            os.stat(path)  # This names a loop of links, or a file where a folder should be.
        remove_abandoned_drafts(home)
        with suppress(OSError, SvaError):  # A sandbox may keep us out of the home.
            home.create()
            self._note(home).parent.mkdir(exist_ok=True)
            self._note(home).symlink_to(draft)
        _NamedDraft(Path(os.fsdecode(path))).leave_as(draft)
        if self.mode is not None and not os.path.exists(path):
            with suppress(PermissionError):  # On some mounts, such as FAT, the mount decides.
                draft.chmod(self.mode & ~own_umask() | 0o600)  # It must stay writable for now.


class Commit(Writing):
    inode: int
    size: int
    mode: int | None = None
    """For a file that is new, before the umask."""

    def _act(self, path: bytes, home: Home) -> Outcome:
        draft, target = self._draft(path), _real_path(path)
        try:
            with _opened(os.fsencode(draft)) as file:
                self._check(os.fstat(file))
                if self.mode is not None and not target.exists():
                    with suppress(PermissionError):  # On some mounts, the mount decides.
                        os.fchmod(file, self.mode & ~own_umask())
                os.fsync(file)
            draft.replace(target)
        except FileNotFoundError:  # Perhaps this step has been carried out, and its answer lost.
            self._check(target.stat() if target.exists() else None)
        with suppress(OSError):  # The file is whole either way, and not every folder can be synced.
            sync_folder(target.parent)
        with suppress(OSError):
            self._note(home).unlink()
        return Outcome()

    def _check(self, found: os.stat_result | None) -> None:
        if found is None or (found.st_ino, found.st_size) != (self.inode, self.size):
            raise _draft_lost()


class Discard(Writing):
    def _act(self, path: bytes, home: Home) -> Outcome:
        self._draft(path).unlink(missing_ok=True)
        self._note(home).unlink(missing_ok=True)
        return Outcome()


AnyStep = Read | Verify | Write | Commit | Discard


class _NamedDraft(Draft):
    def leave_as(self, path: Path) -> None:
        self._path.replace(path)
        self.close()


def remove_abandoned_drafts(home: Home) -> None:
    cutoff = time.time() - ABANDONED_AFTER
    with suppress(OSError):
        for note in (home.path / "drafts").iterdir():
            with suppress(OSError):
                draft = note.readlink()
                if (draft if draft.exists() else note).lstat().st_mtime < cutoff:
                    if draft.name == f".sva-{note.name}":
                        draft.unlink(missing_ok=True)
                    note.unlink()


def changed() -> OSError:
    return OSError(errno.ESTALE, "The file changed while it was being read")


def _draft_lost() -> OSError:
    return OSError(errno.ESTALE, "Something in the box removed the file while it was being written")


def _real_path(path: bytes) -> Path:
    return Path(os.fsdecode(os.path.realpath(path)))


def _version(found: os.stat_result) -> Version:
    return Version(found.st_ino, found.st_size, found.st_ctime_ns)


def _open_no_link(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW)


@contextmanager
def _opened(path: bytes) -> Iterator[int]:
    file = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)  # A FIFO must not block.
    try:
        if stat.S_ISDIR(mode := os.fstat(file).st_mode):
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
        if not stat.S_ISREG(mode):
            raise OSError(errno.EINVAL, "Not a regular file")
        yield file
    finally:
        os.close(file)
