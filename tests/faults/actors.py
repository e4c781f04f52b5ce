"""The processes on a rig. Any can be killed at any moment, and is then simply run again."""

import fcntl
import json
import os
import sys
import time
from contextlib import suppress

from supervisord_agent import cli
from supervisord_agent.system import linux
from supervisord_agent_client import Client, CursorInvalid, OutputExpired
from supervisord_agent_client.home import Home

from . import tripwires
from .journal import note, notes
from .orders import live_tasks, live_workers

TIMEOUT = 60
ENVIRONMENT = {"PATH": os.environ["PATH"]}
CLEANED_AWAY = "cleaned away"
"""In place of an event's type: the subscriber had to skip all events up to this one."""


def connect(home, owner=None):
    return Client(owner, home=home.path, autostart=False, patience=TIMEOUT)


def _sva(*arguments):
    sys.argv = ["sva", *arguments]
    cli.main()


def daemon(root):
    # A launcher that its daemon was still spawning holds the lock until its exec.
    with suppress(FileNotFoundError), Home().daemon_lock.open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
    tripwires.wire_daemon()
    _sva("daemon")


def client(root, owner, batches):
    """A careful harness: it repeats its keys after a crash, and saves before it acknowledges."""
    tripwires.wire_client("client")
    journal = f"{root}/clients/{owner}"
    saved = {entry["key"] for entry in notes(journal) if entry["what"] == "result"}
    with connect(Home(), owner) as sva:
        for batch in batches:
            owed = [order for order in batch if order.key not in saved]
            for order in owed:
                if not order.scheduled:
                    job = _submit(sva, root, journal, order)
                    if order.wait is not None and job.done:
                        saved.add(_save(sva, journal, job))
            while any(order.key not in saved for order in owed):
                saved.update(collect(sva, journal, wait=None))
    note(journal, what="finished")


def _submit(sva, root, journal, order):
    options = {"key": order.key, "env": ENVIRONMENT, **order.options}
    options["after"] = [sva.pick_up(key).id for key in order.after]
    job = order.submit(sva, root, options)
    note(journal, what="accepted", key=order.key, id=job.id)
    order.attend(sva, root, journal, job)
    if order.cancel == "once it prints":
        with suppress(OutputExpired):
            next(sva.follow(job.id), None)
    if order.cancel:
        sva.cancel(job.id, grace=0.05 if order.ignores_term else 5)
    return job


def collect(sva, journal, wait):
    """Save and acknowledge what the inbox has. Returns the keys."""
    jobs = sva.inbox(wait)
    keys = [_save(sva, journal, job) for job in jobs]
    if jobs:
        sva.ack([job.id for job in jobs])
        note(journal, what="acknowledged", keys=keys)
    return keys


def _save(sva, journal, job):
    if job.leftover_pids:
        sva.cancel(job.id, grace=0)
    with tripwires.step("save"):
        note(journal, what="result", key=job.key, told=summary(job, job.tail), at=time.time())
    return job.key


def summary(job, output):
    return [job.id, job.state, job.exit_code, output[-20:]]


def subscriber(root, name):
    tripwires.wire_client("subscriber")
    journal = f"{root}/subscribers/{name}"
    with connect(Home()) as sva:
        while True:
            try:
                for event in sva.events(since=cursor(journal)):
                    _save_event(journal, event)
            except CursorInvalid:
                if (oldest := sva.status().oldest_cursor) <= cursor(journal):
                    raise
                note(journal, event=[oldest, CLEANED_AWAY])


def _save_event(journal, event):
    with tripwires.step("save"):
        job = event.job
        note(journal, event=[event.seq, event.type, job.id, job.state, job.exit_code])


def cursor(journal):
    return max((entry["event"][0] for entry in notes(journal, last_bytes=4096)), default=0)


def probe(root, name):
    def run_the_command():
        os.dup2(linux.memfd_create(b"answer"), 1)
        try:
            _sva("idle", "--json")
        except SystemExit as exited:
            sys.stdout.flush()
            return exited.code, json.loads(os.pread(1, 1 << 16, 0))

    ask_idle(root, name, run_the_command)


def ask_idle(root, name, ask):
    """Note the answer, with the tasks and working leftovers that lived from before until after."""
    tasks, workers = live_tasks(root), live_workers(root)
    exit_code, answer = ask()
    truth = {"alive": len(tasks & live_tasks(root)), "workers": len(workers & live_workers(root))}
    claim = {"running": answer.get("running"), "working": answer.get("working_leftovers")}
    note(f"{root}/probes", name=name, exit_code=exit_code, **claim, **truth)
