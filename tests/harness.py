"""A box to test on: a temporary home, real daemons, and ways to wait for what they do."""

import fcntl
import json
import os
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from unittest import mock

import psutil

from supervisord_agent_client import Client
from supervisord_agent_client.home import Home
from tests import fork_server

SVA = [sys.executable, "-m", "supervisord_agent"]


def until(condition, seconds=30):
    """The first true value of `condition`. Fails the test when none comes in time."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s: {condition}"
        time.sleep(0.01)
    return value


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def kill(pid, number=signal.SIGKILL):
    os.kill(pid, number)
    until(lambda: not alive(pid))


def pause(pid):
    os.kill(pid, signal.SIGSTOP)
    until(lambda: psutil.Process(pid).status() == psutil.STATUS_STOPPED)


@contextmanager
def just_after(module, name, action):
    """Run `action` when the next call of that function has returned, to put it inside a race."""
    function, due = getattr(module, name), [action]

    def call_and_act(*arguments):
        result = function(*arguments)
        if due:
            due.pop()()
        return result

    with mock.patch.object(module, name, call_and_act):
        yield
    assert not due


def our_processes():
    """All that this test run started and that still lives: conftest makes it their subreaper."""
    children, servers = psutil.Process().children(recursive=True), fork_server.server_pids()
    return [child for child in children if child.pid not in servers and alive(child.pid)]


def named(name):
    found = []
    for process in our_processes():
        with suppress(psutil.NoSuchProcess):
            if process.name() == name:
                found.append(process)
    return found


def output_of(job):
    path = Path(job.dir, "output")
    return path.read_text() if path.exists() else ""


def printed(job, text):
    """Wait until the job has printed `text`, and return all that it has."""
    until(lambda: text in output_of(job))
    return output_of(job)


def keeper_of(job):
    return json.loads(Path(job.dir, ".running").read_text().splitlines()[1])["keeper_pid"]


def _toml(value):
    if not isinstance(value, dict):
        return json.dumps(value)
    return "{" + ", ".join(f"{json.dumps(k)} = {_toml(v)}" for k, v in value.items()) + "}"


class Gate:
    """Holds up every script that starts with `f"{gate}; ..."` until it is opened."""

    def __init__(self, path):
        self._path = path
        self._lock = os.open(path, os.O_CREAT | os.O_RDONLY)
        fcntl.flock(self._lock, fcntl.LOCK_EX)

    def __str__(self):
        return f"flock --shared {self._path} true"

    def open(self):
        fcntl.flock(self._lock, fcntl.LOCK_UN)

    def close(self):
        os.close(self._lock)


class Box:
    def __init__(self, root):
        self.root = root
        self.home = root / "home"
        self.work = root / "work"
        self.config = root / "config.toml"
        self.log = root / "foreground.log"
        self.daemon = None
        self.cleanup = ExitStack()
        self.work.mkdir()
        self.config.touch()

    def configure(self, **settings):
        self.config.write_text("".join(f"{k} = {_toml(v)}\n" for k, v in settings.items()))

    def start_daemon(self, env=None, **popen_options):
        with self.log.open("a") as log:
            self.daemon = self.popen(
                "daemon", env=os.environ | (env or {}), stderr=log, stdout=log, **popen_options
            )
        until(lambda: self.listening() or self.daemon.poll() is not None)
        assert self.daemon.poll() is None, self.log.read_text()

    def stop_daemon(self, number=signal.SIGKILL):
        self.daemon.send_signal(number)
        self.daemon.wait(30)

    def restart_daemon(self):
        self.stop_daemon()
        self.start_daemon()

    def serve(self, **settings):
        """A client of a new daemon with these settings."""
        self.configure(**settings)
        self.start_daemon()
        return self.client()

    def listening(self):
        return Home(self.home).daemon_listens()

    @contextmanager
    def database(self):
        """Behind the daemon's back. Changes are committed at the end."""
        with closing(sqlite3.connect(self.home / "sva.db")) as db, db:
            yield db

    def client(self, owner=None, autostart=False, **options):
        return self.cleanup.enter_context(Client(owner, autostart=autostart, **options))

    def gate(self, name="gate"):
        gate = Gate(self.root / name)
        self.cleanup.callback(gate.close)
        return gate

    def popen(self, *arguments, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
        process = subprocess.Popen([*SVA, *map(str, arguments)], **options)
        self.cleanup.enter_context(process)
        self.cleanup.callback(process.kill)
        return process

    def cli(self, *arguments, text=True, **options):
        command = [*SVA, *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=text, timeout=60, **options)

    def json(self, command, *arguments):
        return json.loads(self.cli(command, "--json", *arguments).stdout)

    def shut_down(self):
        """End everything through the product. Whatever is still alive afterwards has leaked."""
        try:
            self.end_jobs()
            self.cleanup.close()
            until(self._is_empty, seconds=15)
        finally:
            for process in our_processes():
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            self.cleanup.close()
            with suppress(ChildProcessError):
                while os.waitpid(-1, os.WNOHANG)[0]:
                    pass

    def end_jobs(self):
        """Cancel every job, and stop the daemon. It starts none unless a keeper is alive."""
        if self.listening() or named("sva-keeper"):
            self._cancel_everything()

    def _is_empty(self):
        if self.listening():  # A client that was still waiting has started another daemon.
            self._cancel_everything()
        return not our_processes()

    def _cancel_everything(self):
        with Client(home=self.home, host=False) as client:
            for schedule in client.schedules(all_owners=True):
                client.for_owner(schedule.owner).remove_schedule(schedule.name)
            for job in client.list(all_owners=True, limit=100_000):
                if not job.done or job.leftover_pids:
                    client.cancel(job.id, grace=0)
            pid = client.shutdown().pid
        until(lambda: not alive(pid))

    def logs(self):
        return "".join(p.read_text() for p in (self.log, self.home / "daemon.log") if p.exists())
