"""One boot of the guest: a daemon, a subscriber, and clients that go on where they were cut off.

The daemon's home is on the guest's disk. The record is a folder of the host, mounted with no
cache, so a write to it is outside the guest by the time it returns.
"""

import multiprocessing
import os
import subprocess
import sys
import time
from functools import wraps
from pathlib import Path

from supervisord_agent_client import Client
from supervisord_agent_client.home import Home
from tests.faults import actors, tripwires
from tests.faults.journal import note, notes

from . import work

_CLIENTS = 6
_SETTINGS = "max_running = 4\nqueues.narrow.slots = 1\n"  # Few enough that jobs queue.
_TICK = 0.2
# A whole new block. If a file grows within its last block, anyone's fsync saves the new size.
_CANARY_WRITE = bytes(4096)


def _fork(actor, *arguments):
    process = multiprocessing.get_context("fork").Process(target=actor, args=arguments, daemon=True)
    process.start()
    return process


def _noted(request, journal):
    @wraps(request)
    def noting(*args, **kwargs):
        note(journal, change=+1)
        reply = request(*args, **kwargs)
        note(journal, change=-1)
        return reply

    return noting


def _client(record, boot, owner):
    for name in ("start", "run", "cancel", "ack"):
        setattr(Client, name, _noted(getattr(Client, name), record / f"requests/{boot}"))
    actors.client(record, owner, work.batches(owner))


def _owners(record):
    return sorted(os.listdir(record / "clients"))


def _resume_clients(record, boot):
    return [
        _fork(_client, record, boot, owner)
        for owner in _owners(record)
        if {"what": "finished"} not in notes(record / "clients" / owner)
    ]


def _canary(boot):
    """A file on the guest's disk that nobody syncs. Its twin in the record has the true size."""
    return Path(f"/canary-{boot}")


def _note_boot(record, boot):
    twin, canary = record / f"canaries/{boot - 1}", _canary(boot - 1)
    written, kept = (path.stat().st_size if path.exists() else 0 for path in (twin, canary))
    note(record / "boots", time=time.time(), lost_writes=written > kept)


def _work_until_cut(record, boot, seed, daemon, clients):
    while daemon.poll() is None:
        clients = [client for client in clients if client.is_alive()]
        if len(clients) < _CLIENTS:
            owner = f"{seed}-{len(_owners(record))}"
            (record / "clients" / owner).touch()
            clients.append(_fork(_client, record, boot, owner))
        for path in (_canary(boot), record / f"canaries/{boot}"):
            with path.open("ab") as file:
                file.write(_CANARY_WRITE)
        time.sleep(_TICK)
    sys.exit(f"The daemon exited with {daemon.returncode}.")


def _finish(record, clients, subscriber):
    """Let the clients end, note every job, and use every key once more."""
    for client in clients:
        client.join()
    with actors.connect(Home()) as sva:
        newest, page = sva.status().seq, []
        while page := sva.list(all_owners=True, before=page[-1].id if page else None, limit=1000):
            for job in page:
                fields = ("id", "key", "state", "exit_code", "attempt", "started_at", "finished_at")
                note(record / "jobs", **{name: getattr(job, name) for name in fields})
        for owner in _owners(record):
            for order in work.orders(owner):
                job = sva.for_owner(owner).start(order.script(record), key=order.key)
                note(record / "repeats", key=order.key, id=job.id)
    while subscriber.is_alive() and actors.cursor(record / "subscribers/all") < newest:
        time.sleep(_TICK)
    (record / "finished").touch()


def main(record, boot, seed, is_last):
    _note_boot(record, boot)
    Path("/config.toml").write_text(_SETTINGS)
    os.environ.update({"SVA_HOME": "/root/home", "SVA_CONFIG": "/config.toml"})
    os.environ[tripwires.ROOT_VARIABLE] = "/root"  # No trap is set there.
    daemon = subprocess.Popen([sys.executable, "-m", "supervisord_agent", "daemon"])
    while daemon.poll() is None and not Home().daemon_listens():
        time.sleep(_TICK)
    subscriber = _fork(actors.subscriber, record, "all")
    clients = _resume_clients(record, boot)
    if is_last:
        _finish(record, clients, subscriber)
    else:
        _work_until_cut(record, boot, seed, daemon, clients)


if __name__ == "__main__":
    record, boot, seed, cuts = sys.argv[1:]
    main(Path(record), int(boot), seed, is_last=boot == cuts)
