"""The mount table, and resolving a path without entering a mount that may never answer."""

import _thread
import os
import re
import select
from collections.abc import Container, Iterator
from functools import cache

from . import linux

# These need no server. /proc is left out, because its links can lead into any mount.
_LOCAL = {
    *(b"ext2", b"ext3", b"ext4", b"xfs", b"btrfs", b"zfs", b"f2fs", b"bcachefs", b"vfat"),
    *(b"tmpfs", b"ramfs", b"devtmpfs", b"overlay", b"squashfs", b"erofs"),
}
_MAX_LINKS = 40
_turn = _thread.allocate_lock()  # Keepers do not load `threading`.


class EntersMount(Exception):
    """Its arguments are the mount point, and the path with its links resolved up to there."""


def _rows(pid: int | str) -> Iterator[list[bytes]]:
    with open(f"/proc/{pid}/mountinfo", "rb") as file:
        for line in file:
            row = line.split(b" ")
            for at in (3, 4):  # The folder that is mounted, and the mount point.
                row[at] = re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), row[at])
            yield row


def remote() -> dict[bytes, int]:
    """The id of each mount that may depend on a server, such as NFS or FUSE, by its mount point."""
    with _turn:
        if _changes().poll(0):
            _read_remote.cache_clear()
        return _read_remote()


@cache
def _changes() -> select.poll:
    changes = select.poll()
    changes.register(os.open("/proc/self/mountinfo", os.O_RDONLY), select.POLLPRI)
    return changes


@cache
def _read_remote() -> dict[bytes, int]:
    rows = _rows("self")
    return {row[4]: int(row[0]) for row in rows if row[row.index(b"-", 6) + 1] not in _LOCAL}


def bound_onto_themselves(pid: int) -> dict[bytes, bool]:
    """The process's mount points that show just what they cover, and whether each is read-only."""
    table = {row[0]: row for row in _rows(pid)}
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
    above = [row for row in _rows("self") if inside.startswith(row[4].rstrip(b"/") + b"/")]
    # Of several mounts at one point, the last is on top. Its last field is the file system's own.
    mount = max(reversed(above), key=lambda row: len(row[4]), default=None)
    return mount is not None and mount[5].startswith(b"ro") and mount[-1].startswith(b"rw")


def links_in(path: bytes, avoid: Container[bytes] = ()) -> list[bytes]:
    """Where each link is that the kernel follows to resolve the absolute path.

    Raises `EntersMount` before it would touch one of the mount points in `avoid`.
    """
    reached, ahead = b"", path.split(b"/")[::-1]
    links: list[bytes] = []
    while ahead and len(links) <= _MAX_LINKS:
        if (name := ahead.pop()) == b"..":
            reached = reached.rpartition(b"/")[0]
        elif name not in (b"", b"."):
            if (step := reached + b"/" + name) in avoid:
                raise EntersMount(step, b"/".join([step, *reversed(ahead)]))
            try:
                target = os.readlink(step)
            except OSError:  # It is no link.
                reached = step
            else:
                links.append(step)
                ahead += reversed(target.split(b"/"))
                reached = b"" if target.startswith(b"/") else reached
    return links


def real_directory(path: bytes, avoid: Container[bytes]) -> bytes:
    """The path with its links resolved. Raises `EntersMount`, or `OSError` if no directory."""
    links_in(path, avoid)
    with linux.follow_directory(path)[0] as directory:
        return linux.path_of(directory)
