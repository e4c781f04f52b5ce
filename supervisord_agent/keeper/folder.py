"""A job's folder: the record of what happened to its process, for keeper, daemon and `idle` alike.

A job moves through three files, and never back:

    .start  ->  .running  ->  exit

1. The daemon writes the ticket, `.start`, before it commits the job's release.
2. The ticket is renamed once: to `.running` by the keeper that starts the job, or to `.cancelled`
   by the daemon. Whoever loses that race touches nothing.
3. The keeper locks the ticket before the rename, and holds the lock until `exit` is in place.

So an observer who looks in that same order cannot fall between two steps. docs/job-folder.md
gives the formats.
"""

import fcntl
import json
import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Literal, NamedTuple

from . import processes

Why = Literal["exited", "timed_out", "cancelled", "not_started"]

# Space is held by writing blanks. fallocate() would make every commit wait for the journal.
_EXIT_RESERVE = b" " * 4096
_DROPPED_WIDTH = 128


class Ticket(NamedTuple):
    """How to start the job. Bytes that are not UTF-8 are surrogate escapes."""

    cwd: str
    env: dict[str, str]
    umask: int
    timeout: float | None
    separate_stderr: bool
    max_output: int

    def encode(self) -> bytes:
        # The blank first line makes a freshly claimed ticket read as a marker with no PID yet.
        return b"\n" + json.dumps(self._asdict()).encode()


class Marker(NamedTuple):
    pid: int
    boot_id: str
    start_ticks: int

    def is_alive(self) -> bool:
        if self.boot_id != processes.BOOT_ID:
            return False
        pidfd = processes.open_verified(self.pid, self.start_ticks)
        if pidfd is not None:
            os.close(pidfd)
        return pidfd is not None


class Ending(NamedTuple):
    why: Why
    finished_at: str
    exit_code: int | None = None
    signal: int | None = None
    error: str | None = None
    pid: int | None = None
    duration: float | None = None
    cpu_seconds: float | None = None
    max_rss: int | None = None
    output_bytes: int = 0
    leftover_pids: tuple[int, ...] = ()


class Evidence(NamedTuple):
    """One look at a folder."""

    ticket: bool = False
    withdrawn: bool = False
    keeper_alive: bool = False
    ending: Ending | None = None


def known_fields(record: type[Ticket | Marker | Ending], fields: dict[str, Any]) -> dict[str, Any]:
    """Drop what a newer version added."""
    return {name: fields[name] for name in record._fields if name in fields}


def timestamp() -> str:
    """Now, in RFC 3339. The width is fixed, so these sort as text."""
    seconds, nanoseconds = divmod(time.time_ns(), 10**9)
    return f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(seconds))}.{nanoseconds // 1000:06}Z"


def jobs_with_folders(home: str) -> list[str]:
    return _names_in(f"{home}/jobs")


def jobs_with_sockets(home: str) -> list[str]:
    return _names_in(f"{home}/keepers")


def _names_in(directory: str) -> list[str]:
    try:
        return os.listdir(directory)
    except FileNotFoundError:
        return []


def _write_all(descriptor: int, data: bytes) -> None:
    """Replace a file's content in place, in the space that it already holds."""
    written = 0
    while written < len(data):
        written += os.pwrite(descriptor, data[written:], written)


class JobFolder:
    def __init__(self, home: str, job_id: str) -> None:
        self.home = home
        self.job_id = job_id
        self.path = f"{home}/jobs/{job_id}"
        # Outside the folder, so that deleting the folder does not cut the keeper off.
        self.socket_path = f"{home}/keepers/{job_id}"

    def file(self, name: str) -> str:
        return f"{self.path}/{name}"

    def _write(self, name: str, data: bytes) -> int:
        descriptor = os.open(self.file(name), os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
        try:
            _write_all(descriptor, data)
        except OSError:
            os.close(descriptor)
            raise
        return descriptor

    def _read(self, name: str) -> bytes:
        try:
            with open(self.file(name), "rb", buffering=0) as file:
                return file.read(1 << 16)
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            return b""

    def remove(self, *names: str) -> None:
        for name in names:
            with suppress(OSError):
                os.unlink(self.file(name))

    # The daemon's steps

    def prepare(self, script: bytes, ticket: bytes) -> None:
        os.makedirs(self.path, exist_ok=True)
        os.close(self._write("command", script))
        os.close(self._write(".start", ticket))

    def withdraw(self) -> bool:
        """Take the ticket back, unless a keeper has claimed it."""
        try:
            os.rename(self.file(".start"), self.file(".cancelled"))
        except FileNotFoundError:
            return False
        with suppress(OSError):
            os.truncate(self.file(".cancelled"), 0)  # It held the job's environment.
        return True

    def tidy(self) -> None:
        """Remove what an unstarted job or a dead keeper left. A ticket holds secrets."""
        self.remove(".start", ".cancelled", ".running", ".exit")
        self.remove_socket()

    # The keeper's steps

    def claim(self) -> int | None:
        """Win the right to start the job. The descriptor holds the marker's lock."""
        try:
            descriptor = os.open(self.file(".start"), os.O_RDWR)
        except OSError:
            return None
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            os.rename(self.file(".start"), self.file(".running"))
        except OSError:
            os.close(descriptor)
            return None
        return descriptor

    def read_ticket(self, claimed: int) -> Ticket:
        fields = json.loads(os.pread(claimed, os.fstat(claimed).st_size, 0))
        return Ticket(**known_fields(Ticket, fields))

    def reserve_exit(self) -> int:
        return self._write(".exit", _EXIT_RESERVE)

    def reserve_dropped(self) -> int:
        return self._write("dropped", b" " * _DROPPED_WIDTH)

    def write_marker(self, claimed: int, process: processes.Process) -> None:
        details = {
            "boot_id": processes.BOOT_ID,
            "start_ticks": process.start_ticks,
            "keeper_pid": os.getpid(),
            "socket": self.socket_path,
            "kind": "task",
        }
        marker = f"{process.pid}\n{json.dumps(details)}\n".encode()
        _write_all(claimed, marker)
        os.ftruncate(claimed, len(marker))

    def write_dropped(self, reserved: int, ranges: dict[str, tuple[int, int]]) -> None:
        _write_all(reserved, json.dumps(ranges).ljust(_DROPPED_WIDTH - 1).encode() + b"\n")

    def write_exit(self, reserved: int, ending: Ending) -> None:
        code = "-" if ending.exit_code is None else ending.exit_code
        content = f"{code}\n{json.dumps(ending._asdict())}\n".encode()
        _write_all(reserved, content)
        os.ftruncate(reserved, len(content))
        os.rename(self.file(".exit"), self.file("exit"))

    def sync_exit(self) -> None:
        for path in (self.file("exit"), self.path):
            with suppress(OSError):
                descriptor = os.open(path, os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)

    # The keeper's socket

    @contextmanager
    def _socket_address(self) -> Iterator[str]:
        """A path that fits in a socket address, however long the home's is."""
        directory = os.open(f"{self.home}/keepers", os.O_PATH)
        try:
            yield f"/proc/self/fd/{directory}/{self.job_id}"
        finally:
            os.close(directory)

    def listen(self) -> socket.socket:
        with suppress(FileExistsError):
            os.mkdir(f"{self.home}/keepers")
        listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)
        with self._socket_address() as address:
            listener.bind(address)
        listener.listen()
        return listener

    def connect(self) -> socket.socket | None:
        """A connection to the job's keeper, if it is alive."""
        connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)
        try:
            with self._socket_address() as address:
                connection.connect(address)
        except OSError as error:
            connection.close()
            if isinstance(error, FileNotFoundError | ConnectionRefusedError):
                return None
            raise
        return connection

    def remove_socket(self) -> None:
        with suppress(OSError):
            os.unlink(self.socket_path)

    # Anyone's observations

    def look(self) -> Evidence:
        """Observe in the order of the job's steps: see the top of this file."""
        return Evidence(
            ticket=os.path.exists(self.file(".start")),
            withdrawn=os.path.exists(self.file(".cancelled")),
            keeper_alive=self.marker_is_locked() or self._keeper_listens(),
            ending=self.read_exit(),
        )

    def marker_is_locked(self) -> bool:
        try:
            with open(self.file(".running"), "rb", buffering=0) as marker:
                # Shared, or two observers would take each other for the keeper.
                fcntl.flock(marker, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except (FileNotFoundError, NotADirectoryError):
            pass
        return False

    def _keeper_listens(self) -> bool:
        try:
            connection = self.connect()
        except BlockingIOError:  # Alive, and too busy or stopped to accept.
            return True
        if connection is not None:
            connection.close()
        return connection is not None

    def read_marker(self) -> Marker | None:
        try:
            pid, details = self._read(".running").split(b"\n")[:2]
            return Marker(**known_fields(Marker, json.loads(details) | {"pid": int(pid)}))
        except (ValueError, TypeError):
            return None

    def read_exit(self) -> Ending | None:
        """An `exit` that does not parse counts as absent."""
        try:
            _, details, _ = self._read("exit").split(b"\n")
            return Ending(**known_fields(Ending, json.loads(details)))
        except (ValueError, TypeError):
            return None

    def read_dropped(self, stream: str) -> range:
        """The offsets of a stream whose bytes are not on disk."""
        try:
            return range(*json.loads(self._read("dropped"))[stream])
        except (ValueError, TypeError, KeyError):
            return range(0)
