"""The mount table, and resolving a path without entering a mount that may never answer."""

import _thread
import errno
import os
import re
import select
from collections.abc import Callable, Container, Iterator
from contextlib import suppress
from functools import cache
from typing import TypeVar

from . import linux

T = TypeVar("T")

# These need no server. /proc is left out, because its links can lead into any mount.
_LOCAL = {
    *(b"ext2", b"ext3", b"ext4", b"xfs", b"btrfs", b"zfs", b"f2fs", b"bcachefs", b"vfat"),
    *(b"tmpfs", b"ramfs", b"devtmpfs", b"overlay", b"squashfs", b"erofs"),
}
_MAX_LINKS = 40


class EntersMount(Exception):
    """Its arguments are the mount point, and the path with its links resolved up to there."""


class _Table:
    def __init__(self) -> None:
        self._file = open("/proc/self/mountinfo", "rb", buffering=0)  # noqa: SIM115
        self._changes = select.poll()
        self._changes.register(self._file, select.POLLPRI)
        self._turn = _thread.allocate_lock()  # Keepers do not load `threading`.
        self._remote = self._read()

    def remote(self) -> dict[bytes, int]:
        with self._turn:
            if self._changes.poll(0):
                self._remote = self._read()
            return self._remote

    def _read(self) -> dict[bytes, int]:
        self._file.seek(0)
        return {
            fields[4]: int(fields[0])
            for fields in _parse(self._file.readall())
            if fields[fields.index(b"-", 6) + 1] not in _LOCAL
        }


def _parse(mountinfo: bytes) -> Iterator[list[bytes]]:
    for line in mountinfo.split(b"\n")[:-1]:
        fields = line.split(b" ")
        for at in (3, 4):  # The folder that is mounted, and the mount point.
            fields[at] = re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), fields[at])
        yield fields


_table = cache(_Table)


def remote() -> dict[bytes, int]:
    """The id of each mount that may depend on a server, such as NFS or FUSE, by its mount point."""
    return _table().remote()


def bound_onto_themselves(pid: int) -> dict[bytes, bool]:
    """The process's mount points that show just what they cover, and whether each is read-only."""
    with open(f"/proc/{pid}/mountinfo", "rb") as file:
        table = {fields[0]: fields for fields in _parse(file.read())}
    found = {}
    for _, parent, device, root, point, options, *_ in table.values():
        if (under := table.get(parent)) is not None and under[2] == device:
            covered = under[3].rstrip(b"/") + point.removeprefix(under[4].rstrip(b"/"))
            if root == (covered or b"/"):
                found[point] = options.startswith(b"ro")
    return found


def is_read_only_view(path: str | os.PathLike[str]) -> bool:
    """Whether a writable file system is mounted read-only there, as a sandbox or a bind does."""
    inside = os.fsencode(os.path.realpath(path)) + b"/"
    with open("/proc/self/mountinfo", "rb") as file:
        above = [
            row for row in _parse(file.read()) if inside.startswith(row[4].rstrip(b"/") + b"/")
        ]
    # Of several mounts at one point, the last is on top. Its last field is the file system's own.
    mount = max(reversed(above), key=lambda row: len(row[4]), default=None)
    return mount is not None and mount[5].startswith(b"ro") and mount[-1].startswith(b"rw")


def real_directory(path: bytes, avoid: Container[bytes]) -> bytes:
    """The absolute path with its links resolved. Raises `OSError` unless it is a directory.

    Raises `EntersMount` before it would touch one of the mount points in `avoid`.
    """
    reached, ahead, links = b"", path.split(b"/")[::-1], 0
    while ahead and links <= _MAX_LINKS:
        if (name := ahead.pop()) == b"..":
            reached = reached.rpartition(b"/")[0]
        elif name not in (b"", b"."):
            if (step := reached + b"/" + name) in avoid:
                raise EntersMount(step, b"/".join([step, *reversed(ahead)]))
            if (target := _link_target(step)) is None:
                reached = step
            else:
                ahead += reversed(target.split(b"/"))
                reached, links = b"" if target.startswith(b"/") else reached, links + 1
    return linux.real_directory(path)


def _link_target(path: bytes) -> bytes | None:
    try:
        return os.readlink(path)
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        return None


def visit_directory(path: bytes, avoid: Container[bytes]) -> bytes:
    """`real_directory`, which also asks the file system what `chdir` will ask. It can hang."""
    found = real_directory(path, avoid)
    os.access(found, os.X_OK)
    return found


def call_unless_entering(call: Callable[[], T], path: bytes, avoid: Container[bytes]) -> T:
    with suppress(OSError):  # What is wrong with the path is for `call` to say.
        real_directory(path, avoid)
    return call()
