"""A home with its daemon, clients and subscribers, and the means to hurt them."""

import os
import signal
from contextlib import suppress
from pathlib import Path

import psutil

from supervisord_agent_client.home import Home
from tests.harness import until

from . import actors, tripwires
from .actors import TIMEOUT
from .journal import notes
from .nursery import Nursery
from .orders import PAUSABLE

PROJECT = Path(__file__).parents[2]

_FOLDERS = (
    *("traps", "clients", "subscribers"),
    # The jobs write to these.
    *("witnesses", "tasks", "services", "inputs", "results", "locks", "ticks"),
    *("outputs", "leftovers", "workers"),
)


class Rig:
    def __init__(self, root, source=PROJECT, max_running=8, idle_grace=60, **queues):
        """`source` is the checkout whose product runs, and `queues` gives each queue's slots."""
        self.root = root = root.resolve()
        self.home = Home(root / "home")
        self.max_running = max_running
        self.queues = queues
        self.orders = {}
        """The orders of each owner."""
        self.daemon = None
        self.clients = {}
        self.subscribers = {}
        self.chores = {}
        """The latest process of each actor that does one thing and exits. Nobody kills these."""
        self.deaths = []
        """The role and PID of each actor that ended before its work was done."""
        self._work = {}
        for folder in _FOLDERS:
            (root / folder).mkdir()
        config = root / "config.toml"
        settings = {f"queues.{name}.slots": slots for name, slots in queues.items()}
        settings |= {"max_running": max_running, "idle_grace": f'"{idle_grace}s"'}
        settings["max_output"] = '"256KiB"'  # Only a slow run prints more.
        config.write_text("".join(f"{name} = {value}\n" for name, value in settings.items()))
        environment = {k: v for k, v in os.environ.items() if not k.startswith("SVA_")} | {
            "SVA_HOME": str(self.home),
            "SVA_CONFIG": str(config),
            "PYTHONPATH": f"{source}:{source}/client:{PROJECT}",
            tripwires.ROOT_VARIABLE: str(root),
        }
        self.log = root / "actors.log"
        self._nursery = Nursery(root, environment, self.log)

    def close(self):
        self._nursery.close()

    # Actors

    def submit(self, *batches, client=actors.client):
        """Start a client, as a new owner. It submits a batch once the last one has ended."""
        owner = f"owner-{len(self.orders)}"
        self.orders[owner] = [order for batch in batches for order in batch]
        self._work[owner] = (client, owner, batches)
        self.clients[owner] = self._nursery.start(*self._work[owner])
        return owner

    def subscribe(self, name):
        (self.root / "subscribers" / name).touch()
        self.subscribers[name] = self._nursery.start(actors.subscriber, name)

    def probe(self, name="probe"):
        return self._nursery.start(actors.probe, name)

    def start_chore(self, actor, *arguments):
        """Returns whether it was started, which it is not while the last of its kind runs."""
        if actor in self.chores and not self.chores[actor].ended():
            return False
        self.chores[actor] = self._nursery.start(actor, *arguments)
        return True

    def journal(self, owner, what):
        return [entry for entry in notes(self.root / "clients" / owner) if entry["what"] == what]

    def tend(self, *, daemon=True):
        """Replace the actors that have died."""
        if daemon and (self.daemon is None or self.daemon.ended()):
            if self.daemon is not None:
                self.deaths.append(("daemon", self.daemon.pid))
            self.daemon = self._nursery.start(actors.daemon)
        for owner, client in list(self.clients.items()):
            if client.ended():
                if self.journal(owner, "finished"):
                    del self.clients[owner]
                else:
                    self.deaths.append(("client", client.pid))
                    self.clients[owner] = self._nursery.start(*self._work[owner])
        for name, subscriber in self.subscribers.items():
            if subscriber.ended():
                self.deaths.append(("subscriber", subscriber.pid))
                self.subscribe(name)

    def tend_until(self, condition):
        until(lambda: self.tend() or condition(), TIMEOUT)

    def serve(self):
        self.tend_until(self.home.daemon_listens)

    def finish_chores(self):
        self.tend_until(lambda: all(chore.ended() for chore in self.chores.values()))

    def finish(self):
        self.finish_chores()
        self.tend_until(lambda: not self.clients)

    def stop_daemon(self):
        self.daemon.signal(signal.SIGTERM)
        assert self.daemon.ended(TIMEOUT)
        self.daemon = None

    def census(self):
        """Each living process, and its name."""
        found = {}
        for process in self._nursery.descendants():
            with suppress(psutil.NoSuchProcess), process.oneshot():
                if process.status() != psutil.STATUS_ZOMBIE:
                    found[process] = process.name()
        return found

    def processes(self, name):
        return [process for process, its_name in self.census().items() if its_name == name]

    # Faults

    def arm(self, trap, number=signal.SIGKILL):
        with suppress(FileExistsError):
            (self.root / "traps" / trap).symlink_to(str(int(number)))

    def disarm(self):
        for trap in (self.root / "traps").iterdir():
            trap.unlink(missing_ok=True)

    def blows(self):
        return notes(self.root / "blows")

    def orphans(self):
        """The folders of the jobs whose keeper was killed. Only these may be lost."""
        return {blow["orphan"] for blow in self.blows() if blow["signal"] == signal.SIGKILL}

    def strike(self, victim, pid, number=signal.SIGKILL):
        """Returns whether the process was still there to be hit."""
        with suppress(psutil.NoSuchProcess, OSError):
            process = psutil.Process(pid)
            # Its PID may have gone to another process since the caller saw it.
            if not self._nursery.has(process):
                return False
            process.suspend()
            until(lambda: process.status() in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE))
            if process.status() == psutil.STATUS_STOPPED:
                if process.name() == "sva-keeper":  # A new one has its launcher's name at first.
                    victim = "keeper"
                tripwires.note_blow(self.root, victim, pid, number)
                process.send_signal(number)
                return True
        return False

    def thaw(self):
        for process in self._nursery.descendants():
            with suppress(psutil.NoSuchProcess):
                if process.status() == psutil.STATUS_STOPPED and PAUSABLE not in process.environ():
                    process.resume()
