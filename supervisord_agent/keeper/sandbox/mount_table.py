"""What a sandboxed job sees: every file read-only, and then the exceptions.

Paths are resolved at each start, and an earlier job may have prepared for that. So no mount may
depend on a link that a job could have replaced, or on a folder that it could have moved.
"""

import os
from collections.abc import Iterator

from supervisord_agent.files.formats import SandboxSpec
from supervisord_agent.system import linux

_READ, _WRITE, _EMPTY = "--ro-bind", "--bind", "--tmpfs"
_DEVICE = "--dev-bind"

# A read-only socket still takes connections, so the folders where servers listen are replaced.
_PRIVATE = ("/tmp", "/var/tmp", "/run", "/var/run")
_NEEDED = ("/etc/resolv.conf", "/run/current-system")  # The first is often a link into /run.
# Root needs no capability to write to these, and bubblewrap leaves them writable.
_KERNEL_SETTINGS = ("/proc/sys", "/proc/acpi", "/proc/fs", "/proc/scsi")
_MAX_LINKS = 40


class MountTable:
    def __init__(self, spec: SandboxSpec, home: str) -> None:
        """Raises `OSError` if the sandbox would not hold."""
        self._mounts = {"/": _READ, "/dev": "--dev", "/proc": "--proc"}
        self._sources: dict[str, str] = {}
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
        for path in self.writable:  # A folder sorts before what is in it, which needs no mount.
            if self._access(path) != _WRITE:
                self._mounts[path] = _DEVICE if path.startswith("/dev/") else _WRITE

        by_name = {os.path.realpath(path) for path in spec["writable"]}
        protected = [
            path for path in (*spec["protected"], "/sys") if os.path.realpath(path) not in by_name
        ]
        for path in sorted([*protected, *(f"{each}/" for each in homes)], key=os.path.realpath):
            self._protect(path)
            if (real := os.path.realpath(path)) in self.hidden and os.path.isdir(real):
                self._mounts[real] = _EMPTY
        for path in (*granted, *protected, *homes):
            self._refuse_replaceable_links(path)

    def reveal(self, path: str) -> None:
        """Make it readable, if it is in a folder that was replaced."""
        for each in (path, os.path.realpath(path)):
            if os.path.exists(each) and self._access(each) == _EMPTY:
                self._mounts[each] = _READ

    def add(self, path: str, *, writable: bool, source: str | None = None) -> None:
        """One of the job's own files. As a mount point, it cannot be removed or replaced."""
        self._mounts[path] = _DEVICE if path.startswith("/dev/") else _WRITE if writable else _READ
        self._sources[path] = source or path

    def arguments(self) -> Iterator[str]:
        for path, kind in sorted(self._mounts.items()):
            is_bind = kind in (_READ, _WRITE, _DEVICE)
            yield from (kind, self._sources.get(path, path), path) if is_bind else (kind, path)
        for path in self.hidden:  # Or `sva` in the job would start a daemon of its own there.
            if path in self._mounts:
                yield from ("--remount-ro", path)

    def _access(self, path: str) -> str:
        while path not in self._mounts:
            path = os.path.dirname(path)
        return self._mounts[path]

    def _resolve_granted(self, path: str) -> str:
        if not os.path.exists(real := os.path.realpath(path)):
            raise OSError(f"the writable path {path} does not exist. Create it, or leave it out.")
        if any(f"{real}/".startswith(f"{home}/") for home in self.hidden):
            raise OSError(f"{path} is in sva's home, which no sandbox shows. Give another path.")
        return real

    def _protect(self, path: str) -> None:
        if self._access(real := os.path.realpath(path)) != _WRITE:
            return
        if path.endswith("/"):  # Make the folder, or the job could.
            os.makedirs(real, mode=0o700, exist_ok=True)
        elif not os.path.exists(real):
            return
        self._mounts[real] = _READ
        # A mount point cannot be renamed, so this keeps the job from moving a parent aside.
        while (real := os.path.dirname(real)) not in self._mounts:
            self._mounts[real] = _WRITE

    def _refuse_replaceable_links(self, path: str) -> None:
        for link in _links_in(path):
            if self._access(os.path.dirname(link)) == _WRITE:
                raise OSError(
                    f"the sandbox depends on {path}, and the job could redirect the link {link}. "
                    "Use the real path, or a workspace that does not hold that link."
                )


def _links_in(path: str, depth: int = 0) -> Iterator[str]:
    """Where each link is that the kernel follows to resolve the path."""
    reached = "/"
    for name in path.split("/"):
        step = os.path.join(reached, name)
        if os.path.islink(step) and depth < _MAX_LINKS:
            yield step
            yield from _links_in(os.path.join(reached, os.readlink(step)), depth + 1)
        reached = os.path.realpath(step)
