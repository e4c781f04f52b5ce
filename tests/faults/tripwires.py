"""Traps at the product's steps, laid from outside: the product has no hook for them.

Calls that change the disk or tell another process something are wrapped, and named for what they
do, such as `rename exit` or `commit job.finished`. A trap is a link in `traps/`, named like
`keeper before rename exit`, whose target is a signal's number. The first process to reach that
step removes the link, notes the fact and signals itself.

The launcher runs this under `python -I -S`, so only the standard library is imported at the top.
"""

import fcntl
import functools
import json
import os
import sys
from contextlib import contextmanager, suppress

from .journal import note

ROOT_VARIABLE = "FAULTS_ROOT"
SELECT_EVENTS = """SELECT seq, type, job_id, json_extract(progress, '$.state'),
                          json_extract(progress, '$.exit_code'), at"""

_LAUNCHER = f"""
import sys
sys.path.append({os.path.abspath(f"{__file__}/../../..")!r})
from tests.faults.tripwires import wire_launcher
wire_launcher()
"""

_role = _root = None


def open_files(pid):
    targets = []
    for descriptor in os.listdir(f"/proc/{pid}/fd"):
        with suppress(FileNotFoundError):
            targets.append(os.readlink(f"/proc/{pid}/fd/{descriptor}"))
    return targets


def note_blow(root, victim, pid, number, trap=None):
    """Record a signal, while its victim is stopped or in a trap.

    `orphan` is the folder of a keeper's unfinished job: the only job that this kill may lose.
    """
    held = [os.path.dirname(path) for path in open_files(pid) if path.endswith("/.running")]
    unended = [folder for folder in held if not os.path.exists(f"{folder}/exit")]
    orphan = unended[0] if victim == "keeper" and unended else None
    note(f"{root}/blows", victim=victim, pid=pid, signal=number, trap=trap, orphan=orphan)


def _reach(moment, name):
    if _role is None:
        return
    trap = f"{_role} {moment} {name}"
    link = f"{_root}/traps/{trap}"
    if not os.access(link, os.F_OK, follow_symlinks=False):  # Much cheaper than an exception.
        return
    try:
        number = int(os.readlink(link))
        os.unlink(link)
    except FileNotFoundError:
        return
    note_blow(_root, _role, os.getpid(), number, trap)
    os.kill(os.getpid(), number)


@contextmanager
def step(*names):
    for name in names:
        _reach("before", name)
    yield
    for name in names:
        _reach("after", name)


def _wrap(owner, attribute, name_of):
    """`name_of` is the step's name, or makes it from the call's arguments."""
    original = getattr(owner, attribute)

    @functools.wraps(original)
    def wrapper(*args, **kwargs):
        with step(name_of(*args) if callable(name_of) else name_of):
            return original(*args, **kwargs)

    setattr(owner, attribute, wrapper)


def _file(where):
    path = os.readlink(f"/proc/self/fd/{where}") if isinstance(where, int) else os.fspath(where)
    return "socket" if "/keepers/" in path else os.path.basename(path)


def _wire_folder():
    _wrap(os, "pwrite", lambda file, *_: f"write {_file(file)}")
    _wrap(os, "splice", lambda pipe, file, *_: f"write {_file(file)}")
    _wrap(os, "ftruncate", lambda file, _: f"truncate {_file(file)}")
    _wrap(os, "truncate", lambda file, _: f"truncate {_file(file)}")
    _wrap(os, "rename", lambda _, new: f"rename {_file(new)}")
    _wrap(os, "unlink", lambda file: f"unlink {_file(file)}")
    _wrap(os, "fsync", lambda file: f"sync {_file(file)}")
    _wrap(fcntl, "flock", lambda file, _: f"lock {_file(_descriptor(file))}")


def _descriptor(file):
    return file if isinstance(file, int) else file.fileno()


def _wire_keeper_messages():
    from supervisord_agent.keeper import protocol

    _wrap(protocol, "send", lambda peer, kind: f"tell {kind}")
    receive = protocol.receive

    def hear(peer):
        if (message := receive(peer)) is not None:
            _reach("after", f"hear {message['type']}")
        return message

    protocol.receive = hear


def _wire_zmq():
    """A request and its reply are both named for the request's op, an event for its type."""
    import zmq

    send, receive = zmq.Socket.send, zmq.Socket.recv
    peers, ops = {}, {}

    def subject(socket, frame):
        if not frame.startswith(b"{"):
            peers[socket] = frame  # On a ROUTER, whose message comes next.
            return None
        message = json.loads(frame)
        request = (peers.get(socket), message.get("id"))
        if "request" in message:
            ops[request] = message["request"]["op"]
        return ops.get(request) or message.get("type")

    def sending(socket, frame, *args, **kwargs):
        with step(f"send {subject(socket, frame)}"):
            return send(socket, frame, *args, **kwargs)

    def receiving(socket, *args, **kwargs):
        frame = receive(socket, *args, **kwargs)
        _reach("after", f"receive {subject(socket, bytes(frame))}")
        return frame

    zmq.Socket.send, zmq.Socket.recv = sending, receiving


def _wire_commits():
    """A commit is named for each event that it holds, `ack` if it marks a result read, and
    `clean` if it deletes events. Those are noted first, so that the checker has the whole log.
    """
    import sqlite3

    class Connection(sqlite3.Connection):
        def execute(self, sql, *args):
            if sql == "BEGIN":
                self.statements = []
                self.set_trace_callback(self.statements.append)
            if sql.startswith("DELETE FROM events"):
                doomed = super().execute(sql.replace("DELETE", SELECT_EVENTS), *args).fetchall()
                note(f"{_root}/deleted events", rows=doomed)
            with step(*(self.subjects() if sql == "COMMIT" else ())):
                return super().execute(sql, *args)

        def subjects(self):
            for statement in self.statements:  # With their parameters filled in.
                if statement.startswith("INSERT INTO events"):
                    yield "commit " + statement.split("'")[1]
                elif "SET warning_shown = 0, unread_seq" in statement:
                    yield "commit ack"
                elif statement.startswith("DELETE FROM events"):
                    yield "commit clean"

        statements = ()

    sqlite3.connect = functools.partial(sqlite3.connect, factory=Connection)


def _save_deleted_outputs():
    """Link each output that clean-up deletes into `outputs/`, so that the checker can read it."""
    unlink = os.unlink

    def unlinking(path, *, dir_fd=None):
        if path == "output" and dir_fd is not None:
            with suppress(FileNotFoundError, FileExistsError):
                # An empty one may be from a start that was never committed, and is done again.
                if os.stat(path, dir_fd=dir_fd).st_size:
                    saved = f"{_root}/outputs/{_file(dir_fd)}"
                    os.link(path, saved, src_dir_fd=dir_fd)
        unlink(path, dir_fd=dir_fd)

    os.unlink = unlinking


def _wire_launch():
    import socket

    _wrap(socket, "send_fds", "ask for keeper")
    spawn = os.posix_spawn

    def spawning(program, argv, *args, **kwargs):
        for at, word in enumerate(argv):
            if "keeper.launcher" in word:
                with step("spawn launcher"):
                    wired = [*argv[:at], _LAUNCHER + word, *argv[at + 1 :]]
                    return spawn(program, wired, *args, **kwargs)
        return spawn(program, argv, *args, **kwargs)

    os.posix_spawn = spawning


def _become(role):
    global _role, _root
    _role, _root = role, os.environ[ROOT_VARIABLE]


def wire_client(role):
    _become(role)
    _wire_zmq()


def wire_daemon():
    wire_client("daemon")
    _save_deleted_outputs()
    _wire_folder()
    _wire_keeper_messages()
    _wire_commits()
    _wire_launch()


def wire_launcher():
    """Runs before the launcher's own program, whose first argument is the archive of its code."""
    sys.path.insert(0, sys.argv[1])
    from supervisord_agent.files import job_folder
    from supervisord_agent.keeper import spawn
    from supervisord_agent.system import linux

    _become("launcher")
    os.register_at_fork(after_in_child=lambda: _become("keeper"))
    _wire_folder()
    _wire_keeper_messages()
    _wrap(os, "fork", "fork")
    _wrap(os, "wait4", "reap")
    _wrap(os, "killpg", "signal job")
    _wrap(linux, "punch_hole", lambda file, _: f"free {_file(file)}")
    _wrap(spawn, "in_new_session", "spawn")
    _wrap(job_folder.JobFolder, "listen", "listen")
