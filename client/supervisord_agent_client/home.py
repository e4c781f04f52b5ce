"""`$SVA_HOME`: where a daemon's files are, and whether it listens."""

import _socket  # Importing `socket` builds enums, which takes half as long as running a job.
import errno
import os
import stat
import sys
from contextlib import closing, suppress
from typing import TYPE_CHECKING

from .protocol.errors import Invalid, StorageError, Unavailable
from .protocol.records import Endpoints

if TYPE_CHECKING:
    from pathlib import Path

StrPath = str | os.PathLike[str]

SVA = (sys.executable, "-I" if sys.flags.isolated else "-P", "-m", "supervisord_agent")
"""Runs this installation's `sva`, ignoring PATH. Either flag keeps a project from shadowing our
modules. With -I, the PYTHON* variables that this process ignores are ignored by that one too."""

_MAX_SOCKET_PATH = 107
# These find the settings, Python and its libraries, bash, the locale and the time zone.
_DAEMON_VARIABLES = ("HOME", "PATH", "SVA_CONFIG", "LD_LIBRARY_PATH", "LANG", "TZ", "TZDIR")
_DAEMON_PREFIXES = ("PYTHON", "LC_", "XDG_")


def to_path(*parts: StrPath) -> "Path":
    from pathlib import Path  # Takes as long to import as a job to run, and is rarely needed.

    return Path(*parts)


def expand_user(path: str) -> str:
    """For a user with no HOME and no passwd entry, `~` is the root, as Docker has it."""
    expanded = os.path.expanduser(path)
    first, _, rest = expanded.partition("/")
    return f"/{rest}" if first == "~" else expanded


def xdg_folder(variable: str, default: str) -> "Path":
    return to_path(_xdg_folder(variable, default))


def _xdg_folder(variable: str, default: str) -> str:
    """Our folder under an XDG base directory. The specification ignores relative values."""
    given = os.environ.get(variable, "")
    base = given if os.path.isabs(given) else expand_user(f"~/{default}")
    return os.path.join(base, "supervisord-agent")


class Home:
    """One daemon's folder: `path`, else `$SVA_HOME`, else the XDG state folder."""

    def __init__(self, path: StrPath | None = None) -> None:
        if path == "":  # Probably an unset shell variable, so the default home would be wrong.
            raise Invalid("The home is an empty path. Give a folder, or leave it out.")
        chosen = path or os.environ.get("SVA_HOME") or _xdg_folder("XDG_STATE_HOME", ".local/state")
        if not str(chosen).isprintable():
            raise Invalid(f"The home {str(chosen)!r} is not printable UTF-8. Choose another path.")
        self._folder = os.path.realpath(os.path.expanduser(chosen))

    def __str__(self) -> str:
        return self._folder

    @property
    def path(self) -> "Path":
        return to_path(self._folder)

    @property
    def database(self) -> "Path":
        return self.path / "sva.db"

    @property
    def log(self) -> "Path":
        return self.path / "daemon.log"

    @property
    def daemon_lock(self) -> "Path":
        return self.path / "daemon.lock"

    def create(self) -> None:
        """Create the folder and make it private. Its permissions are the only access control."""
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            found = self.path.stat()
            if found.st_uid != os.geteuid() or found.st_mode & stat.S_ISVTX:
                raise Invalid(
                    f"{self} is shared or belongs to another user, so no daemon was started "
                    "there. Set SVA_HOME to a folder of your own."
                )
            self.path.chmod(0o700)
        except OSError as error:
            raise StorageError(
                f"Cannot use {self} as the home: {error.strerror}. "
                "Set SVA_HOME to a folder that you can write."
            ) from error

    def serving_environment(self, *, whole: bool = False) -> dict[str, str]:
        """The environment for this home's daemon, launcher and keepers.

        Any job can read it, so unless `whole`, it has only the variables that a daemon needs.

        If a job starts its own home's daemon, these processes descend from that job. SVA_SERVING
        tells the job's keeper to skip them, so that cancelling the job does not kill other jobs.
        """
        kept = {
            name: value
            for name, value in os.environ.items()
            if whole or name in _DAEMON_VARIABLES or name.startswith(_DAEMON_PREFIXES)
            if name not in ("SVA_JOB_ID", "SVA_JOB_OWNER")
        }
        return kept | {"SVA_SERVING": str(self)}

    def socket(self, name: str) -> "Path":
        return self.path / f"{name}.sock"

    def endpoint(self, name: str) -> str:
        """The ZeroMQ address of the `control` or the `events` socket."""
        return f"ipc://{self._socket_folder()}/{name}.sock"

    def endpoints(self) -> Endpoints:
        return Endpoints(self.endpoint("control"), self.endpoint("events"))

    def daemon_listens(self) -> bool:
        """Test with a plain `connect`, because ZeroMQ hides why a connection fails."""
        try:
            with closing(_socket.socket(_socket.AF_UNIX)) as probe:
                probe.setblocking(False)
                probe.connect(f"{self._socket_folder()}/control.sock")
        except (FileNotFoundError, NotADirectoryError, ConnectionRefusedError):
            return False
        except BlockingIOError:
            pass  # The backlog is full, so the daemon is listening but slow to accept.
        except OSError as error:
            advice = "Run as the user who owns it, or set SVA_HOME to a folder of your own."
            if error.errno == errno.EPERM:  # A file's mode gives EACCES.
                advice = "A sandbox forbids it. Run sva outside that, or use its MCP tools."
            raise Unavailable(
                f"Cannot open the daemon's socket {self}/control.sock: {error.strerror}. {advice}"
            ) from error
        return True

    def _socket_folder(self) -> StrPath:
        """The home itself, or a short link to it when a socket's path would not fit."""
        if len(os.fsencode(f"{self}/control.sock")) <= _MAX_SOCKET_PATH:
            return self._folder
        import hashlib  # Loads OpenSSL, which costs every other caller milliseconds.

        aliases = to_path(f"/tmp/sva-{os.geteuid()}")
        aliases.mkdir(mode=0o700, exist_ok=True)
        found = aliases.lstat()
        if found.st_uid != os.geteuid() or found.st_mode & 0o077:
            raise Unavailable(
                f"{self} is too long for a socket, and {aliases}, which would hold a link to it, "
                "is not private. Remove that folder, or choose a shorter SVA_HOME."
            )
        alias = aliases / hashlib.sha256(bytes(self.path)).hexdigest()[:24]
        with suppress(FileExistsError):
            alias.symlink_to(self.path)
        return alias
