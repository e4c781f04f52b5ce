"""Scenes that lead one job up to a trap, see it spring, and play on to the job's result."""

import signal
import sqlite3
from contextlib import closing, suppress

import psutil

from tests.harness import Gate, alive, until

from . import actors
from .features import clean_up, restart_policies, services
from .features.job_input import Reader
from .features.pauses import Paused
from .features.slow_runs import Dump
from .orders import FOREVER, Order


def new_order(rig, name, **fields):
    """The key names the scene in any violation. Consecutive orders get different exit codes."""
    number = len(rig.orders)
    return Order(f"{number} {name}", code=number % 100, **fields)


def spring(rig, trap, number=signal.SIGKILL):
    """Arm a trap. Returns a function that waits until it has acted, and gives the PID."""
    earlier = len(rig.blows())
    rig.arm(trap, number)

    def victim():
        return next((blow["pid"] for blow in rig.blows()[earlier:] if blow["trap"] == trap), None)

    def sprung():
        with suppress(AssertionError):
            until(victim, actors.TIMEOUT)
        pid = victim()
        assert pid, f"nobody reached the trap {trap!r}"
        if number == signal.SIGKILL:
            until(lambda: not alive(pid))
        elif number == signal.SIGSTOP:
            until(lambda: psutil.Process(pid).status() == psutil.STATUS_STOPPED)
        ask_idle(rig)
        return pid

    return sprung


def ask_idle(rig):
    assert rig.probe().ended(actors.TIMEOUT)


def kill_daemon(rig):
    assert rig.strike("daemon", rig.daemon.pid)
    assert rig.daemon.ended(actors.TIMEOUT)


def await_print(rig, order):
    until(lambda: any(mark.what == "printed" for mark in order.marks(rig.root)), actors.TIMEOUT)


def closed_gate(rig):
    return closing(Gate(rig.root / "gate"))


def play(rig, trap, orders):
    """Arm the trap, submit the orders, and see them through. Returns their owner."""
    sprung = spring(rig, trap)
    owner = rig.submit(orders)
    sprung()
    rig.finish()
    return owner


def straight_through(rig, trap, **fields):
    return play(rig, trap, [new_order(rig, trap, **fields)])


def with_a_listener(rig, trap):
    """The daemon broadcasts only to a subscriber that has joined, which takes it a moment."""
    joined = "daemon after send" if trap.startswith("daemon") else "subscriber after receive"
    spring(rig, f"{joined} heartbeat", signal.SIGCONT)()
    straight_through(rig, trap)


def on_the_way_in(rig, trap):
    """The job waits at a gate, so a new daemon finds it running or yet to start."""
    sprung = spring(rig, trap)
    with closed_gate(rig) as gate:
        rig.submit([new_order(rig, trap, pause=str(gate))])
        sprung()
        rig.serve()
    rig.finish()


def with_a_long_outage(rig, trap):
    """A job that had reached a keeper ends before there is a daemon again."""
    sprung = spring(rig, trap)
    with closed_gate(rig) as gate:
        rig.submit([new_order(rig, trap, pause=str(gate))])
        sprung()
    for name in ("sva-launcher", "sva-keeper"):
        until(lambda name=name: not rig.processes(name), actors.TIMEOUT)
    ask_idle(rig)
    rig.finish()


def from_the_queue(rig, trap):
    """The rig must have one slot."""
    with closed_gate(rig) as gate:
        ahead = new_order(rig, "ahead", pause=str(gate))
        rig.submit([ahead])
        await_print(rig, ahead)
        sprung = spring(rig, trap)
        owner = rig.submit([new_order(rig, trap)])
        until(lambda: rig.journal(owner, "accepted") or rig.daemon.ended(), actors.TIMEOUT)
    sprung()
    rig.finish()


def in_a_retry(rig, trap):
    """The trap is armed during the first attempt. The second succeeds, so no third may run."""
    options = {"retries": 2, "retry_delay": 0.01}
    with closed_gate(rig) as gate:
        name = f"{len(rig.orders)} {trap}"
        order = Order(name, failures=1, pause=str(gate), options=options)
        rig.submit([order])
        await_print(rig, order)
        sprung = spring(rig, trap)
    sprung()
    rig.finish()


def in_a_firing(rig, trap):
    """A schedule fell due while there was no daemon."""
    name, instant = f"timer-{len(rig.orders)}", "2004-02-29T00:00:00"
    order = Order(f"schedule/{name}/{instant}Z", code=7, scheduled=True)
    with actors.connect(rig.home, rig.submit([order])) as sva:
        sva.add_schedule(name, "0 0 29 2 *", order.script(rig.root), "UTC", env=actors.ENVIRONMENT)
        rig.stop_daemon()
        with closing(sqlite3.connect(rig.home.database)) as db, db:
            db.execute("UPDATE schedules SET next_due = ?", (f"{instant}.000000Z",))
        sprung = spring(rig, trap)
        rig.tend()
        sprung()
        rig.finish()
        assert sva.remove_schedule(name).next_due > "2020"


def with_no_daemon(rig, trap):
    with closed_gate(rig) as gate:
        order = new_order(rig, trap, pause=str(gate))
        rig.submit([order])
        await_print(rig, order)
        kill_daemon(rig)
        ask_idle(rig)
        sprung = spring(rig, trap)
    sprung()
    rig.finish()


def in_run(rig, trap):
    owner = straight_through(rig, trap, wait=actors.TIMEOUT)
    if trap in ("client after receive start", "client before send ack"):
        # The restarted client got the result by key. Without the key it would need the inbox.
        with actors.connect(rig.home, owner) as sva:
            assert [job.key for job in sva.inbox(actors.TIMEOUT)] == [rig.orders[owner][0].key]


def in_cancel(rig, trap):
    straight_through(rig, trap, pause=FOREVER, cancel="once it prints")


def in_withdrawal(rig, trap):
    """The cancel arrives after a keeper was given the job, but before it claims the start file."""
    stopped = spring(rig, "keeper after hear start", signal.SIGSTOP)
    sprung = spring(rig, trap)
    order = new_order(rig, trap, cancel="at once")
    rig.submit([order])
    stopped()
    sprung()
    rig.thaw()
    rig.finish()


def in_loss(rig, trap):
    order = new_order(rig, trap, pause=FOREVER)
    rig.submit([order])
    await_print(rig, order)
    sprung = spring(rig, trap)
    for keeper in rig.processes("sva-keeper"):
        rig.strike("keeper", keeper.pid)
    sprung()
    rig.finish()


def in_a_restart(rig, trap):
    play(rig, trap, services.restarted(f"{len(rig.orders)} service", restarts=1))


def in_a_restart_by_policy(rig, trap):
    play(rig, trap, restart_policies.until_it_succeeds(f"{len(rig.orders)} {trap}", failures=1))


def amid_input(rig, trap):
    play(rig, trap, [Reader(f"{len(rig.orders)} {trap}", options={"stdin": True})])


def around_a_pause(rig, trap):
    play(rig, trap, [Paused(f"{len(rig.orders)} {trap}")])


def in_a_gap(rig, trap):
    play(rig, trap, [Dump(f"{len(rig.orders)} {trap}")])


def in_a_sweep(rig, trap):
    rig.submit([new_order(rig, trap)])
    rig.finish()
    sprung = spring(rig, trap)
    rig.start_chore(clean_up.sweeper, {"retention": 0})
    sprung()
    rig.finish()


def behind_a_stopped_keeper(rig, trap):
    """All else dies while a keeper stands at a step, and a new daemon judges what it finds."""
    stopped = spring(rig, trap, signal.SIGSTOP)
    owner = rig.submit([new_order(rig, trap)])
    stopped()
    kill_daemon(rig)
    for launcher in rig.processes("sva-launcher"):
        rig.strike("launcher", launcher.pid)
    rig.strike("client", rig.clients[owner].pid)
    ask_idle(rig)
    rig.serve()  # It listens only after its recovery has had a look at each job.
    ask_idle(rig)
    rig.thaw()
    rig.finish()
