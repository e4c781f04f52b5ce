"""How soon the end of a job is known."""

import json
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from statistics import median

import zmq

from .. import subscriber
from ..meters import each, in_turns, milliseconds
from ..report import Figure, at_most, peers_alone, ratio
from ..runners import Floor


class LastAct:
    """A command that lets its waiters settle, and then notes the time and exits."""

    def __init__(self, stamps, pause):
        self._stamps = stamps
        self.command = f"sleep {pause}; echo $EPOCHREALTIME >> {self._stamps}"

    def times(self):
        # Bash writes the locale's decimal mark.
        return [float(stamp) for stamp in self._stamps.read_text().replace(",", ".").split()]


def waiter(bench):
    """The job's last act is to read the clock, and its waiter reads it again on having the exit
    code. Each runner in turn. The commit is of one row, after the same pause. Medians."""
    act = LastAct(bench.folder / "stamps", pause=0.02)

    def delay(runner):
        runner.run(act.command)
        awake = time.time()
        return [(awake - act.times()[-1]) * 1000]

    delays = each(median, in_turns(bench.everyone(), bench.scale(40, quick=2), delay))
    commit = _commit_milliseconds(bench)
    measure = "a job's last act to its waiter awake, to the floor's plus a synced commit"
    yield ratio(measure, delays["sva"], delays["floor"] + commit, at_most(1.5))
    yield Figure("a synced commit in plain SQLite", commit, "ms")
    yield from peers_alone(delays, "ms")


def _commit_milliseconds(bench):
    times = []
    with closing(sqlite3.connect(bench.folder / "plain.db", isolation_level=None)) as db:
        db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE t(n)")
        # So that the log is written over in place, which is its fastest.
        db.executemany("INSERT INTO t VALUES (?)", [(0,)] * 100)
        db.execute("PRAGMA wal_checkpoint").fetchone()
        for _ in range(bench.scale(40, quick=2)):
            time.sleep(0.02)
            times.append(milliseconds(lambda: db.execute("INSERT INTO t VALUES (1)")))
    return median(times)


def subscribers(bench):
    """Each subscriber is a process of its own that reads `Client.events()`. In turn with them, the
    floor's are bare pyzmq sockets, which get one byte once `subprocess.run` returns. Medians."""
    count, jobs = bench.scale(100, quick=3), bench.scale(40, quick=3)
    sva, floor = bench.sva(), bench.start(Floor)
    publisher = bench.enter_context(bench.enter_context(zmq.Context()).socket(zmq.XPUB))
    publisher.xpub_verbose, publisher.rcvtimeo = True, 60_000
    publisher.bind(endpoint := f"ipc://{floor.folder}/events")

    def listen(*arguments):
        argv = [sys.executable, subscriber.__file__, str(jobs), *arguments]
        listener = subprocess.Popen(argv, env=sva.environment, stdout=subprocess.PIPE, text=True)
        bench.enter_context(listener)
        bench.callback(listener.kill)
        return listener

    ours, bare = [listen() for _ in range(count)], [listen(endpoint) for _ in range(count)]
    for listener in ours + bare:
        assert listener.stdout.readline() == "subscribed\n"
    for _ in bare:
        publisher.recv()  # Its subscription has arrived.
    act, floors_act = (LastAct(each.folder / "stamps", pause=0.1) for each in (sva, floor))
    for _ in range(jobs):
        sva.run(act.command)
        time.sleep(0.05)  # Keep the next job's start from competing with this one's exit.
        floor.run(floors_act.command)
        publisher.send(b".")
        time.sleep(0.05)
    measure = f"a job's last act to the last of {count} subscribers, to the floor's"
    yield ratio(measure, _until_the_last(act, ours), _until_the_last(floors_act, bare), at_most(2))


def _until_the_last(act, listeners):
    heard = [json.load(listener.stdout) for listener in listeners]
    return median((max(at) - end) * 1000 for end, *at in zip(act.times(), *heard, strict=True))
