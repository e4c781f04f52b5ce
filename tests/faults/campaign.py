"""Many clients at once, under random kills and stops.

The seed fixes the orders and the sequence of faults. Where each fault lands is up to the scheduler.
"""

import random
import signal
import time
from collections import Counter
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial

import psutil

from .actors import TIMEOUT
from .checker import check
from .journal import notes
from .orders import AMPLE, FOREVER, Order, live_tasks
from .rig import Rig
from .steps import STEPS, traps

_CLIENTS = 8
_SLOTS = 6  # Fewer than the clients can fill, so that jobs queue.
_BATCHES_A_CLIENT = 8
_SUBSCRIBERS = ("first", "second")
_TRAPS = sorted({trap for phase, victim in STEPS for trap in traps(phase, victim)})


@dataclass(frozen=True)
class Plan:
    """The least that a campaign does. It goes on until it has reached all three sizes."""

    seed: int = 1
    jobs: int = 20_000
    daemon_kills: int = 500
    keeper_kills: int = 100


def _nap(rng):
    return f"sleep {rng.uniform(0, 0.06):.3f}"


def _retried(rng, **options):
    options |= {"retries": rng.randint(1, 2), "retry_delay": 0.01}
    return {"failures": rng.randint(0, 2), "pause": _nap(rng), "options": options}


def _queued(rng):
    return {"pause": _nap(rng), "options": {"queue": "narrow", "priority": rng.randint(0, 1)}}


def _after(rng, earlier):
    return {"after": [order.key for order in earlier if rng.random() < 0.7]}


def _limited(pause):
    return {"pause": pause, "options": {"timeout": 0.04}}


def _cancelled(rng, pause, **fields):
    return {"pause": pause, "cancel": rng.choice(["at once", "once it prints"]), **fields}


# Each kind of job has a weight, and a function that makes its `Order` fields from the random
# generator and the batch's earlier orders.
KINDS = {
    "quick": (24, lambda rng, earlier: {}),
    "slow": (14, lambda rng, earlier: {"pause": _nap(rng)}),
    "loud": (1, lambda rng, earlier: {"lines": 20_000}),
    "run": (10, lambda rng, earlier: {"pause": _nap(rng), "wait": rng.choice([0.03, 0.3])}),
    "cancelled": (4, lambda rng, earlier: _cancelled(rng, FOREVER)),
    "racing a cancel": (4, lambda rng, earlier: _cancelled(rng, _nap(rng))),
    "stubborn": (2, lambda rng, earlier: _cancelled(rng, FOREVER, ignores_term=True)),
    "timed out": (3, lambda rng, earlier: _limited(FOREVER)),
    "racing its limit": (3, lambda rng, earlier: _limited(_nap(rng))),
    "with a leftover": (1, lambda rng, earlier: {"pause": f"{FOREVER} &"}),
    "in a queue": (12, lambda rng, earlier: _queued(rng)),
    "dependent": (12, _after),
    "dependent and cancelled": (
        2,
        lambda rng, earlier: _cancelled(rng, "", **_after(rng, earlier)),
    ),
    "retried": (4, lambda rng, earlier: _retried(rng)),
    "retried at its limit": (2, lambda rng, earlier: _retried(rng, timeout=0.04)),
    "retried within its limit": (2, lambda rng, earlier: _retried(rng, timeout=AMPLE)),
    "retried and cancelled": (2, lambda rng, earlier: _cancelled(rng, "") | _retried(rng)),
}


class Campaign:
    def __init__(self, rig, plan):
        self._rig = rig
        self._plan = plan
        # Separate generators: timing changes the number of `_chance` draws, but not the others.
        self._work = random.Random(f"{plan.seed} work")
        self._fate = random.Random(f"{plan.seed} fate")
        self._chance = random.Random(f"{plan.seed} chance")
        self._ordered = 0
        self._daemon_due = 0.0
        self._thaw_due = 0.0

    def run(self):
        for name in _SUBSCRIBERS:
            self._rig.subscribe(name)
        faults = self._schedule()
        for number, fault in enumerate(faults, 1):
            self._work_until(self._plan.jobs * number / len(faults))
            self._work_for(self._fate.uniform(0, 0.05))
            while not fault():
                self._work_for(0.01)
        # A calm finish, so that the last daemon has served enough jobs to show a leak.
        self._rig.disarm()
        self._work_until(self._ordered + min(500, self._plan.jobs / 10))

    def _schedule(self):
        """Each fault returns whether it found a victim."""
        kills, stop = self._plan.daemon_kills, signal.SIGSTOP
        faults = [
            *[self._kill_daemon] * kills,
            *[partial(self._strike, "keeper")] * self._plan.keeper_kills,
            *[partial(self._strike, "client")] * (kills // 2),
            *[partial(self._strike, "launcher")] * (kills // 5),
            *[partial(self._strike, "subscriber")] * (kills // 10),
            *[partial(self._arm, signal.SIGKILL), partial(self._arm, stop)] * (kills // 2),
            *[self._rig.probe] * kills,
        ]
        for victim in ("daemon", "launcher", "keeper", "client", "subscriber"):
            faults += [partial(self._strike, victim, stop)] * (kills // 10)
        self._fate.shuffle(faults)
        return faults

    def _kill_daemon(self):
        if not self._strike("daemon"):
            return False
        self._rig.daemon.ended(wait=None)
        self._daemon_due = time.monotonic() + self._fate.choice([0, 0, 0.05, 0.2])
        if self._fate.random() < 0.2:
            self._rig.probe()
        return True

    def _strike(self, victim, number=signal.SIGKILL):
        pids = self._pids(victim)
        return bool(pids) and self._rig.strike(victim, self._chance.choice(pids), number)

    def _pids(self, victim):
        rig = self._rig
        if victim == "keeper":  # One with a job: killing an idle keeper proves little.
            with suppress(psutil.NoSuchProcess):
                parents = {psutil.Process(pid).ppid() for pid in live_tasks(rig.root)}
                return [
                    keeper.pid for keeper in rig.processes("sva-keeper") if keeper.pid in parents
                ]
            return []
        if victim == "launcher":
            return [launcher.pid for launcher in rig.processes("sva-launcher")]
        actors = {"client": rig.clients.values(), "subscriber": rig.subscribers.values()}
        return [actor.pid for actor in actors.get(victim, [rig.daemon]) if not actor.ended()]

    def _arm(self, number):
        self._rig.arm(self._fate.choice(_TRAPS), number)
        return True

    def _work_until(self, ordered):
        deadline = time.monotonic() + TIMEOUT
        while self._ordered < ordered:
            assert time.monotonic() < deadline, f"the clients in {self._rig.root} are stuck"
            self._work_for(0.01)

    def _work_for(self, seconds):
        now = time.monotonic()
        self._rig.tend(daemon=now >= self._daemon_due)
        while len(self._rig.clients) < _CLIENTS:
            self._rig.submit(*[self._batch() for _ in range(_BATCHES_A_CLIENT)])
        if now >= self._thaw_due:
            self._rig.thaw()
            # Some stops outlast the heartbeat interval and the daemon's time-out for keepers.
            is_long = self._chance.random() < 0.02
            self._thaw_due = now + (2.5 if is_long else self._chance.uniform(0.05, 0.4))
        time.sleep(seconds)

    def _batch(self):
        rng, batch = self._work, []
        weights = [weight for weight, _ in KINDS.values()]
        for kind in rng.choices(list(KINDS), weights, k=rng.randint(1, 4)):
            self._ordered += 1
            code = rng.choice([0, rng.randrange(256)])
            batch.append(Order(f"{self._ordered} {kind}", code, **KINDS[kind][1](rng, batch)))
        return batch


def run(root, plan):
    """Returns the violations, and the counts of what really happened."""
    with closing(Rig(root, max_running=_SLOTS, narrow=1)) as rig:
        Campaign(rig, plan).run()
        verdict = check(rig)
    counts = Counter({"jobs": len(verdict.jobs), "events": len(verdict.events)})
    counts.update(f"jobs {job.state}" for job in verdict.jobs)
    for blow in rig.blows():
        counts[f"{blow['victim']} {'kills' if blow['signal'] == signal.SIGKILL else 'stops'}"] += 1
    counts["retries"] = sum(job.attempt - 1 for job in verdict.jobs)
    counts["idle probes"] = len(notes(root / "probes"))
    return verdict.violations, counts
