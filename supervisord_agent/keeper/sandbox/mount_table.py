"""What a sandboxed job sees: every file read-only, and then the exceptions.

Paths are resolved at each start, and an earlier job may have prepared for that. So no mount may
depend on a link that a job could have replaced, or on a folder that it could have moved.
"""

import fcntl
import os
from collections.abc import Collection, Iterator

from supervisord_agent.files.formats import SandboxSpec
from supervisord_agent.files.placeholders import Placeholders, is_vacant
from supervisord_agent.system import linux, mounts
from supervisord_agent.system.linux import check, libc

from . import git
from .settings import Settings, is_in

# Not PATH, which may have a folder where a sandboxed job can put a `bwrap` of its own.
_FOLDERS = ("/usr/bin", "/bin", "/usr/local/bin", "/run/current-system/sw/bin")
_MISSING = (
    "bubblewrap is not installed. Install it, as with `sudo apt install bubblewrap`, so that "
    "`bwrap` is in /usr/bin or /usr/local/bin."
)

_READ, _WRITE, _EMPTY = "--ro-bind", "--bind", "--tmpfs"
_DEVICE = "--dev-bind"
_PIN = "writable, but not to be moved"

# A read-only socket still takes connections, so the folders where servers listen are replaced.
_PRIVATE = ("/tmp", "/var/tmp", "/run", "/var/run")
_NEEDED = ("/etc/resolv.conf", "/run/current-system")  # The first is often a link into /run.
# Root needs no capability to write to these, and bubblewrap leaves them writable.
_KERNEL_SETTINGS = ("/proc/sys", "/proc/acpi", "/proc/fs", "/proc/scsi")
# bubblewrap takes 9,000 arguments, and the kernel usually 2 MiB. Each path is given twice.
_MAX_MOUNTS, _MAX_PATH_BYTES = 2500, 750_000
_NS_GET_USERNS = 0xB701
_SYS_OPEN_TREE, _SYS_MOVE_MOUNT = 428, 429  # Since Linux 5.2.
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW = -100, 0x100
_OPEN_TREE_CLONE, _MOVE_EMPTY_PATH = 1, 4


def bubblewrap(offline: bool) -> list[str]:
    """The start of its command line. The mounts and the program follow it."""
    for folder in _FOLDERS:
        if os.access(program := f"{folder}/bwrap", os.X_OK):
            # Root would otherwise keep its capabilities, and could undo the mounts.
            flags = ["--unshare-user", "--cap-drop", "ALL", "--unshare-pid", "--unshare-ipc"]
            if offline:
                flags.append("--unshare-net")
            # The placeholders are the keeper's, so the sandbox must not outlive it.
            return [program, *flags, "--die-with-parent", "--as-pid-1"]
    raise OSError(_MISSING)


class MountTable:
    def __init__(
        self, spec: SandboxSpec, home: str, placeholders: Placeholders, environment: str
    ) -> None:
        """Raises `OSError` if the sandbox would not hold."""
        self._mounts = {"/": _READ, "/dev": "--dev", "/proc": "--proc"}
        self._sources: dict[str, str] = {}
        self._guards: set[str] = set()
        """The mounts inside writable folders, where another job may be at work."""
        for folder in (*_PRIVATE, linux.runtime_folder(), os.environ.get("XDG_RUNTIME_DIR", "")):
            if os.path.isdir(folder):
                self._mounts.setdefault(os.path.realpath(folder), _EMPTY)
        for path in _KERNEL_SETTINGS:
            if os.path.exists(path) and os.stat(path).st_uid == os.geteuid():
                self._mounts[path] = _READ
        for path in _NEEDED:
            self.reveal(path)

        granted = [spec["workspace"], *spec["writable"]]
        homes = [home, *spec["hidden"]]
        self.hidden = sorted({os.path.realpath(each) for each in homes})
        self.writable = sorted(map(self._resolve_granted, granted))
        workspace = os.path.realpath(spec["workspace"])
        self._open = [*self.writable, *self._git_folder_of(workspace)]
        settings = Settings(workspace, self.writable, self.hidden, environment)

        by_name = {os.path.realpath(path) for path in spec["writable"]}
        own = [*spec["protected"], "/sys", *(f"{each}/" for each in homes)]
        own, theirs = (
            [path for path in paths if os.path.realpath(path) not in by_name]
            for paths in (own, settings.paths)
        )
        wanted = dict.fromkeys([*self._open, *filter(self._is_open, settings.exceptions)], _WRITE)
        wanted |= self._make_own(own) | self._make_theirs(theirs, placeholders)
        wanted |= {path: _EMPTY for path in self.hidden if os.path.isdir(path)}
        for path in sorted(self._open):  # A folder sorts before what is in it.
            self._mount(path, _WRITE)
        for path, kind in sorted(wanted.items()):  # This reopens what is granted inside a setting.
            self._mount(path, kind)

        for path in (*granted, *own):
            if links := self._replaceable_links(path):
                raise OSError(
                    f"the sandbox depends on {path!r}, and the job could redirect the link "
                    f"{links[0]!r}. Use the real path, or a workspace that does not hold that link."
                )
        self._links = {
            link: os.readlink(link) for path in theirs for link in self._replaceable_links(path)
        }
        for link in self._links:
            self._mount(os.path.dirname(link), _PIN)

    def reveal(self, path: str) -> None:
        """Make it readable, if it is in a folder that was replaced."""
        for each in (path, os.path.realpath(path)):
            if os.path.exists(each) and self._access(each) == _EMPTY:
                self._mounts[each] = _READ

    def add(self, path: str, *, writable: bool, source: str | None = None) -> None:
        """One of the job's own files. As a mount point, it cannot be removed or replaced."""
        kind = _WRITE if writable else _READ
        self._mounts[path] = _DEVICE if path.startswith("/dev/") else kind
        self._sources[path] = source or path

    def arguments(self) -> Iterator[str]:
        _refuse_too_many(self._mounts)
        for path, kind in sorted(self._mounts.items()):
            is_bind = kind in (_READ, _WRITE, _DEVICE)
            yield from (kind, self._sources.get(path, path), path) if is_bind else (kind, path)
        for path in self.hidden:  # Or `sva` in the job would start a daemon of its own there.
            if path in self._mounts:
                yield from ("--remount-ro", path)

    def check(self, pid: int) -> None:
        """bubblewrap follows links, and another job could have made one while it started."""
        found = mounts.bound_onto_themselves(pid)
        for path in self._guards:
            if found.get(os.fsencode(path)) != (self._mounts[path] == _READ):
                raise OSError(f"{path!r} was replaced while its sandbox started. Run it again.")

    def pin_links(self, pid: int) -> None:
        for link, target in self._links.items():
            if not _pin(link, target, pid):
                raise OSError(
                    f"its sandbox cannot keep the job from redirecting the link {link!r}, which "
                    "takes Linux 5.2. Put the real file or folder in its place, or let the job "
                    f"change it by naming {os.path.realpath(link)!r} in writable."
                )

    def _access(self, path: str) -> str:
        while path not in self._mounts:
            path = os.path.dirname(path)
        return self._mounts[path]

    def _resolve_granted(self, path: str) -> str:
        if not os.path.exists(real := os.path.realpath(path)):
            raise OSError(f"the writable path {path!r} does not exist. Create it, or leave it out.")
        if is_in(real, *self.hidden):
            raise OSError(f"{path!r} is in sva's home, which no sandbox shows. Give another path.")
        return real

    def _git_folder_of(self, workspace: str) -> list[str]:
        """A linked worktree or a submodule commits to a folder that is outside it."""
        repository = git.at(workspace)
        if repository is None or not repository.is_linked_both_ways():
            return []
        return [] if is_in(repository.common, *self.hidden) else [repository.common]

    def _is_open(self, real: str) -> bool:
        return is_in(real, *self._open) and not is_in(os.path.dirname(real), *self.hidden)

    def _make_own(self, paths: list[str]) -> dict[str, str]:
        """sva's folders are made for good, because a daemon may start to use them."""
        wanted = {}
        for path in paths:
            if self._is_open(real := os.path.realpath(path)):
                if path.endswith("/"):
                    os.makedirs(real, mode=0o700, exist_ok=True)
                if os.path.exists(real):
                    wanted[real] = _READ
        return wanted

    def _make_theirs(self, paths: list[str], placeholders: Placeholders) -> dict[str, str]:
        """Other programs' settings. A missing one gets a placeholder while the job runs."""
        ends = {os.path.realpath(path): "/" if path.endswith("/") else "" for path in paths}
        ends = {real: end for real, end in ends.items() if self._is_open(real)}
        _refuse_too_many(ends)
        needed = {real + end for real, end in ends.items()}
        for real in ends:
            while real not in self._open:
                needed.add(os.path.join(real := os.path.dirname(real), ""))
        needed -= {os.path.join(path, "") for path in self._open}
        placeholders.hold(
            {
                path: None if path.endswith("/") else git.exclusion(path)
                for path in filter(is_vacant, needed)
            }
        )
        wanted = {}
        for real in ends:
            found = real
            while not os.path.exists(found):
                found = os.path.dirname(found)
            # We could not make it. Nor can the job, unless it may remove or chmod the obstacle.
            if found == real or not os.path.isdir(found) or os.stat(found).st_uid == os.geteuid():
                wanted[found] = _READ
            else:
                wanted[found] = wanted.get(found, _PIN)
        return wanted

    def _mount(self, path: str, kind: str) -> None:
        if self._access(path) != _WRITE:
            if kind == _WRITE and path.startswith("/dev/"):
                self._mounts[path] = _DEVICE
            elif kind in (_WRITE, _EMPTY):
                self._mounts[path] = kind
        elif kind != _WRITE:
            if kind != _EMPTY and path not in self._mounts:
                self._guards.add(path)
            self._mounts[path] = _WRITE if kind == _PIN else kind
            # A mount point cannot be renamed, so this keeps the job from moving a parent aside.
            while (path := os.path.dirname(path)) not in self._mounts:
                if self._access(path) != _WRITE:  # It is above what was granted.
                    break
                self._mounts[path] = _WRITE
                self._guards.add(path)

    def _replaceable_links(self, path: str) -> list[str]:
        links = map(os.fsdecode, mounts.links_in(os.fsencode(path)))
        return [link for link in links if self._access(os.path.dirname(link)) == _WRITE]


def _refuse_too_many(paths: Collection[str]) -> None:
    if len(paths) > _MAX_MOUNTS or len(os.fsencode("".join(paths))) > _MAX_PATH_BYTES:
        raise OSError(
            f"its sandbox would have to guard {len(paths):,} paths of repositories and settings, "
            "which is too many. Give a narrower workspace, or fewer writable paths."
        )


def _pin(link: str, target: str, pid: int) -> bool:
    """Mount a link onto itself in that process's sandbox, so that the job cannot replace it.

    bubblewrap follows links, so it cannot. Returns whether that worked, and the target is the same.
    """
    if (helper := os.fork()) == 0:  # The keeper could not leave the sandbox's namespaces again.
        try:
            namespace = os.open(f"/proc/{pid}/ns/mnt", os.O_RDONLY)
            check(libc.setns(fcntl.ioctl(namespace, _NS_GET_USERNS), 0))  # Its owner may mount.
            check(libc.setns(namespace, 0))
            path, flags = os.fsencode(link), _OPEN_TREE_CLONE | _AT_SYMLINK_NOFOLLOW
            copy = check(libc.syscall(_SYS_OPEN_TREE, _AT_FDCWD, path, flags))
            check(libc.syscall(_SYS_MOVE_MOUNT, copy, b"", _AT_FDCWD, path, _MOVE_EMPTY_PATH))
            os._exit(0 if os.readlink(link) == target else 1)
        finally:
            os._exit(1)
    return os.waitpid(helper, 0)[1] == 0
