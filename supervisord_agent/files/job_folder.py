"""A job's folder: the record of what happened to its process, for keeper, daemon and `idle` alike.

A job moves through three files, and never back:

    .start  ->  .running  ->  exit

1. The daemon writes the start file, `.start`, before it commits the job as running.
2. The start file is renamed once: to `.running` by the keeper that starts the job, or to
   `.cancelled` by the daemon. Whichever loses that race touches nothing. A daemon that can get no
   keeper takes the keeper's part, to write an `exit` that says so.
3. The keeper locks the start file before the rename, and holds the lock until `exit` is in place.

So an observer that checks the files in the same order cannot miss a step. docs/protocol.md
gives the formats.
"""

import _socket
import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import suppress

from supervisord_agent.system import processes
from supervisord_agent.system.linux import Descriptor, follow_directory, packet_socket

from .formats import MAX_EXIT_RECORD, ExitRecord, LaunchSpec, Marker, from_json, parse_marker
from .placeholders import Placeholders

DEFAULT_TERMINAL_SIZE = (40, 120)
SPARE = "spare"  # The folder in the home that the next job gets.
WARM_UP_PREFIX = "rehearsal-"  # Starts the name of a launcher's scratch folder.

# Blanks reserve the disk space. fallocate() would make every commit wait for the journal.
_EXIT_RESERVE = b" " * 4096


def encode_launch_spec(launch_spec: LaunchSpec) -> bytes:
    # The first line is blank, so that a start file renamed to `.running` shows no PID yet.
    return b"\n" + json.dumps(launch_spec).encode()


def open_at_once(path: str, flags: int) -> int:
    """An `opener` that cannot hang, even if a job put a FIFO in the file's place."""
    return os.open(path, flags | os.O_NONBLOCK)


def folder_names(home: str) -> Iterator[str]:
    return _names_in(f"{home}/jobs")


def folders_with_sockets(home: str) -> list["JobFolder"]:
    return [JobFolder(home, name) for name in _names_in(f"{home}/keepers")]


def _names_in(directory: str) -> Iterator[str]:
    """A generator, because there can be very many."""
    with suppress(FileNotFoundError, NotADirectoryError), os.scandir(directory) as entries:
        yield from (entry.name for entry in entries)


def make_spare(home: str) -> None:
    """Create the next job's empty files in advance. That is the slowest part of a start."""
    spare = f"{home}/{SPARE}"
    if not os.access(spare, os.F_OK):
        with suppress(OSError):
            os.makedirs(f"{spare}.new/artifacts", exist_ok=True)
            for name in ("command", ".start", ".exit", "output"):
                os.close(os.open(f"{spare}.new/{name}", os.O_CREAT, 0o600))
            os.rename(f"{spare}.new", spare)


def _write_all(descriptor: int, data: bytes) -> None:
    """Replace a file's content in place, in the space that it already holds."""
    written = 0
    while written < len(data):
        written += os.pwrite(descriptor, data[written:], written)


class JobFolder:
    """Each attempt has a folder of its own: `ID`, `ID.2` and so on."""

    def __init__(self, home: str, name: str, attempt: int = 1) -> None:
        self.home = home
        self.name = name if attempt == 1 else f"{name}.{attempt}"
        self.job_id = name.partition(".")[0]
        self.path = f"{home}/jobs/{self.name}"
        self.artifacts = f"{self.path}/artifacts"
        # Outside the folder, so that deleting the folder does not cut the keeper off.
        self.socket_path = f"{home}/keepers/{self.name}"

    def file(self, name: str) -> str:
        return f"{self.path}/{name}"

    def variables(self) -> str:
        """Those that every job gets, as in a launch spec. They show whose a process is."""
        return f"SVA_JOB_ID={self.job_id}\0SVA_ARTIFACTS={self.artifacts}\0"

    def open(self, name: str) -> Descriptor:
        # No O_TRUNC: each file is written only once, and ext4 flushes a truncated file on close.
        return Descriptor(os.open(self.file(name), os.O_WRONLY | os.O_CREAT, 0o600))

    def _write(self, name: str, data: bytes) -> None:
        with self.open(name) as file:
            _write_all(file, data)

    def read_start(self, name: str, size: int = 1 << 16) -> bytes:
        try:
            with open(self.file(name), "rb", buffering=0, opener=open_at_once) as file:
                return file.read(size) or b""
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            return b""

    def remove(self, *names: str) -> None:
        for name in names:
            with suppress(OSError):
                os.unlink(self.file(name))

    # The daemon's steps

    def prepare(self, script: bytes, launch_spec: bytes) -> None:
        if not os.access(f"{self.home}/keepers", os.F_OK):
            os.mkdir(f"{self.home}/keepers")
        try:
            os.rename(f"{self.home}/{SPARE}", self.path)
        except OSError:
            os.makedirs(self.artifacts, exist_ok=True)
        self._write("command", script)
        self._write(".start", launch_spec)

    def withdraw(self) -> bool:
        """Take the start file back. Returns false if a keeper has claimed it."""
        if has_won := self._take_start_file(".cancelled"):
            with suppress(OSError):
                os.truncate(self.file(".cancelled"), 0)  # It held the job's environment.
        return has_won

    def fail_unstarted(self, exit_record: ExitRecord) -> bool:
        """Take a keeper's steps for a job that gets none. Returns false if it is too late."""
        if has_won := self._take_start_file(".running"):
            with suppress(OSError), self.reserve_exit() as reserved:
                self.write_exit(reserved, exit_record)
            self.tidy()
        return has_won

    def _take_start_file(self, new_name: str) -> bool:
        with suppress(FileNotFoundError):
            os.rename(self.file(".start"), self.file(new_name))
            return True
        return False

    def tidy(self) -> None:
        """Remove what an unstarted job or a dead keeper left. A launch spec holds secrets."""
        self.remove(".start", ".cancelled", ".running", ".exit", ".record")
        Placeholders(self.file(".placeholders")).release_for_dead_keeper()
        self.remove_socket()

    # The keeper's steps

    def claim(self) -> Descriptor | None:
        """Win the right to start the job. The descriptor holds the marker's lock."""
        try:
            descriptor = Descriptor(os.open(self.file(".start"), os.O_RDWR))
        except OSError:
            return None
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            os.rename(self.file(".start"), self.file(".running"))
        except OSError:
            os.close(descriptor)
            return None
        return descriptor

    def follow_home(self) -> tuple["JobFolder", Descriptor]:
        """This folder, reached through a descriptor to close later, so that the home can move.

        Other processes cannot use its `path`, its `socket_path` or what its `file` returns.
        """
        descriptor, home = follow_directory(self.home)
        same = JobFolder(self.home, self.name)
        same.path, same.socket_path = f"{home}/jobs/{self.name}", f"{home}/keepers/{self.name}"
        return same, descriptor

    def reserve_exit(self) -> Descriptor:
        reserved = self.open(".exit")
        try:
            _write_all(reserved, _EXIT_RESERVE)
        except OSError:
            reserved.close()
            raise
        return reserved

    def hand_over_prelude(self, prelude: str) -> int:
        """A descriptor that bash inherits. The file has no name, since it can hold secrets."""
        descriptor = self.open(".prelude")
        self.remove(".prelude")
        os.set_inheritable(descriptor, True)
        _write_all(descriptor, f"exec {descriptor}>&-\n{prelude}".encode(errors="surrogateescape"))
        return descriptor

    def write_marker(self, claimed: int, process: processes.Process, kind: str) -> None:
        details = {
            "boot_id": processes.BOOT_ID,
            "pid_namespace": processes.PID_NAMESPACE,
            "start_ticks": process.start_ticks,
            "keeper_pid": os.getpid(),
            "socket": f"{self.home}/keepers/{self.name}",
            "kind": kind,
        }
        marker = f"{process.pid}\n{json.dumps(details)}\n".encode()
        _write_all(claimed, marker)
        os.ftruncate(claimed, len(marker))

    def record_hole(self, stream: str, hole: range) -> None:
        """The range goes in the name of an empty file, which fits even on a full disk."""
        name = f"{stream}.dropped.{hole.start}-{hole.stop}"
        if within := [old for old, each in self._hole_records(stream) if each.start in hole]:
            os.rename(self.file(within[0]), self.file(name))
            self.remove(*(old for old in within if old != name))
        else:
            self._write(name, b"")

    def record_terminal(self, rows: int, columns: int) -> None:
        self._write("terminal", b"%4d %4d\n" % (rows, columns))

    def has_artifacts(self) -> bool:
        with suppress(OSError):
            return bool(os.listdir(self.file("artifacts")))
        return False

    def write_exit(self, reserved: int, exit_record: ExitRecord) -> None:
        content = f"{exit_record.get('exit_code', '-')}\n{json.dumps(exit_record)}\n".encode()
        _write_all(reserved, content)
        os.ftruncate(reserved, len(content))
        os.rename(self.file(".exit"), self.file("exit"))

    def sync_exit(self) -> None:
        for path in (self.file("exit"), self.path):
            with suppress(OSError), Descriptor(os.open(path, os.O_RDONLY)) as file:
                os.fsync(file)

    # The keeper's socket

    def listen(self) -> _socket.socket:
        listener = packet_socket(self.socket_path, _socket.socket.bind)
        listener.listen()
        return listener

    def connect(self) -> _socket.socket | None:
        """A connection to the job's keeper, if it is alive."""
        try:
            return packet_socket(self.socket_path, _socket.socket.connect)
        except (FileNotFoundError, ConnectionRefusedError):
            return None

    def remove_socket(self) -> None:
        with suppress(OSError):
            os.unlink(self.socket_path)

    # What any process can observe

    def has(self, name: str) -> bool:
        return os.access(self.file(name), os.F_OK)

    def marker_is_locked(self) -> bool:
        try:
            with open(self.file(".running"), "rb", buffering=0, opener=open_at_once) as marker:
                # A shared lock, so that two observers do not mistake each other for the keeper.
                fcntl.flock(marker, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except (FileNotFoundError, NotADirectoryError):
            pass
        return False

    def keeper_listens(self) -> bool:
        try:
            connection = self.connect()
        except BlockingIOError:  # Alive, and too busy or stopped to accept.
            return True
        if connection is None:
            return False
        connection.close()
        return True

    def read_marker(self) -> Marker | None:
        return parse_marker(self.read_start(".running"))

    def read_exit(self) -> ExitRecord | None:
        """An `exit` that does not parse counts as absent."""
        try:
            _, details, _ = self.read_start("exit", MAX_EXIT_RECORD).split(b"\n")
            exit_record: ExitRecord = from_json(details)
            return exit_record if exit_record["why"] and exit_record["finished_at"] else None
        except (ValueError, TypeError, KeyError):
            return None

    def read_terminal(self) -> tuple[int, int] | None:
        """Its rows and columns."""
        with suppress(ValueError):
            rows, columns = map(int, self.read_start("terminal").split())
            return rows, columns
        return None

    def read_holes(self, stream: str) -> list[range]:
        """The offsets of a stream whose bytes are not on disk, in order."""
        recorded = (hole for _, hole in self._hole_records(stream))
        holes: list[range] = []
        for hole in sorted(recorded, key=lambda hole: (hole.start, -hole.stop)):
            if not holes or hole.stop > holes[-1].stop:  # For a moment, one can hold another.
                holes.append(hole)
        return holes

    def count_dropped(self) -> int:
        with suppress(OSError):
            return sum(map(len, self.read_holes("output") + self.read_holes("stderr")))
        return 0

    def _hole_records(self, stream: str) -> Iterator[tuple[str, range]]:
        for name in _names_in(self.path):
            start, _, stop = name.removeprefix(f"{stream}.dropped.").partition("-")
            if name.startswith(stream) and start.isdecimal() and stop.isdecimal():
                yield name, range(int(start), int(stop))
