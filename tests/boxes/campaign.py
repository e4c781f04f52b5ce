"""Runs the runner of docs/runner.md against a bare box through each transport, under faults.

    python -m tests.boxes.campaign [--count 2000] [--seed N]

It needs root. The seed fixes the commands and the plan of faults, but not their timing.
"""

import argparse
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from random import Random

from tests.boxes import checker
from tests.boxes.bare import CLONE, HOME, image
from tests.boxes.conversation import conversation
from tests.boxes.routes import AFTER, BEFORE, MID_REPLY, Cut, Route
from tests.boxes.runner import CLIENTS

KILL, OUTAGE, PAUSE = "kill of the runner", "outage", "pause by the runner"
REFUSED_PAUSE = "end of turn under a task"
KINDS = (KILL, BEFORE, AFTER, MID_REPLY, OUTAGE, PAUSE, REFUSED_PAUSE)

_COMMANDS_FOR_EACH = {KILL: 14, BEFORE: 20, AFTER: 20, MID_REPLY: 20, OUTAGE: 40}
_CALLS_TO_CUT = {
    BEFORE: ("run", "start", "write_file"),
    AFTER: ("run", "write_file"),
    MID_REPLY: ("run", "write_file", "read_file"),
}
# NATS has dropped the box's connection by then, and a function's far end has expired.
_LONG_PAUSE = 32
_PAUSES_FOR_A_LONG_ONE = 12
_STALLED_AFTER = 90
# Under the default, since a client waits a fifth of it before it wakes a silent box.
_PATIENCE = 12


class Trial:
    """One box and its runner. It plays the provider, and makes the faults."""

    def __init__(self, transport, folder, count, seed, patience):
        self.transport, self.folder = transport, folder
        self.made, self.hits = Counter(), Counter()
        """A fault is a hit if a call was in flight. A pause is one if a call had to wake it."""
        self.violations = []
        self._patience = patience
        self._random = random = Random(f"{seed}/{transport}")
        self.steps = conversation(count, random)
        self._plan = defaultdict(list)
        for kind, commands in _COMMANDS_FOR_EACH.items():
            # The first comes early, so that a short run has time to repeat one that misses.
            self._plan[random.randrange(1, 6)].append(kind)
            for _ in range(count // commands - 1):
                self._plan[random.randrange(len(self.steps))].append(kind)
        self._due, self._timers = [], []
        self._lock = threading.RLock()
        self._number, self._call = -1, None
        self._is_paused = self._is_frozen = self._is_down = self._was_killed = False

    def run(self):
        self.folder.mkdir()
        (self.folder / "steps").write_bytes(pickle.dumps(self.steps))
        began = time.monotonic()
        with Route(self.transport, self.folder) as self._route:
            self._route.open()
            self._box, self._work = self._route.box, self._route.box.path(".")
            try:
                while self._run_runner():
                    pass
            finally:
                for timer in self._timers:
                    timer.cancel()
                    timer.join()
        self.seconds = time.monotonic() - began
        self.violations += checker.violations(self.steps, self._work, self.folder / "progress")
        self.violations += [f"no {kind} hit" for kind in KINDS if not self.hits[kind]]
        for log in (self._box.log, self._box.path(f"{HOME}/daemon.log"), self.folder / "log"):
            if b"Traceback" in (checker.content(log) or b""):
                self.violations.append(f"{log} has a traceback")
        return self

    def _run_runner(self):
        """Answer one runner's questions. Returns whether a fault killed it."""
        arguments = self.folder, self.transport, self._route.wire.port, self._patience
        with self._lock, (self.folder / "log").open("a") as log:
            self._was_killed, self._call = False, None
            self._runner = runner = subprocess.Popen(
                [sys.executable, "-m", "tests.boxes.runner", *map(str, arguments)],
                cwd=CLONE,
                env={"PATH": os.environ["PATH"], "HOME": str(self.folder)} | self._route.env,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
            )
        watchdog = self._later(_STALLED_AFTER, runner.kill)
        with runner:
            for line in runner.stdout:
                question, *details = line.decode().split()
                if question == "step":
                    watchdog.cancel()
                    watchdog = self._later(_STALLED_AFTER, runner.kill)
                with self._lock:
                    answer = getattr(self, f"_on_{question}")(*details) or "ok"
                try:
                    runner.stdin.write(f"{answer}\n".encode())
                except BrokenPipeError:
                    break
        watchdog.cancel()
        if runner.returncode and not self._was_killed:
            how = "stalled" if runner.returncode < 0 else "failed"
            self.violations.append(f"the runner {how} in step {self._number}, in {self._call}")
        return runner.returncode and self._was_killed

    def _later(self, seconds, act):
        def locked():
            with self._lock:
                act()

        self._timers.append(timer := threading.Timer(seconds, locked))
        timer.start()
        return timer

    def _note(self, kind, is_hit):
        self.made[kind] += 1
        self.hits[kind] += bool(is_hit)
        if not is_hit:
            self._due.append(kind)

    # What the runner says.

    def _on_step(self, number):
        self._number = int(number)
        cut, self._route.wire.cut = self._route.wire.cut, None
        self._due += [cut.kind] if cut else []
        self._due += self._plan.pop(self._number, [])

    def _on_call(self, name):
        self._call = name
        if name == "idle" and self._has_a_task():
            self._note(REFUSED_PAUSE, is_hit=True)
        if self._due and self._begin_fault(self._due[0]):
            del self._due[0]

    def _on_returned(self):
        self._call = None

    def _on_pause(self):
        if self._random.random() < 0.1:
            return self._kill()  # It leaves a box that is held, but not paused.
        self._freeze()
        self._is_paused = True
        with (self._work / "ledger").open("a") as ledger:
            ledger.write(f"paused {self._number}\n")
        self.made[PAUSE] += 1
        if self.made[PAUSE] % _PAUSES_FOR_A_LONG_ONE == 0:
            time.sleep(_LONG_PAUSE)
        elif self._random.random() < 0.3:  # It strikes the call that wakes the box.
            self._due.insert(0, self._random.choice([KILL, BEFORE, AFTER, MID_REPLY]))
        return None

    def _on_wake(self):
        if self._is_down:
            return "The provider is down."
        self.hits[PAUSE] += self._is_paused
        if self._is_frozen and self._random.random() < 0.15:  # Before it can end its hold.
            self._later(self._random.uniform(0, 0.05), self._kill)
        self._thaw()
        return None

    # The faults.

    def _begin_fault(self, kind):
        """Returns whether this call suits it."""
        random, wire = self._random, self._route.wire
        if kind in (KILL, OUTAGE):
            delay = random.uniform(0, random.choice([0.003, 0.03, 0.3]))
            self._later(delay, self._kill if kind == KILL else self._begin_outage)
            return True
        if wire.cut or self._call not in _CALLS_TO_CUT[kind]:
            return False
        is_due = partial(self._is_time_for, kind, self._number)
        wire.cut = Cut(kind, is_due, when_made=lambda: self._note(kind, self._call))
        wire.cut.is_silent = self.hits[kind] > 0 and random.random() < 0.08
        if kind != AFTER and random.random() < 0.7:
            wire.cut.spared = random.randint(0, self._size_of_transfer(kind) // 2)
        return True

    def _is_time_for(self, cut, number):
        """The box itself shows whether a step is yet to begin, or has ended."""
        how, detail, *_ = self.steps[number]
        if how in ("put", "get"):
            has_begun = has_ended = (self._work / detail).exists()
        else:
            words = {line[0] for line in checker.read_ledger(self._work) if line[1] == number}
            has_begun, has_ended = "began" in words, "ended" in words
        return not has_begun if cut == BEFORE else has_ended

    def _has_a_task(self):
        started = sum(step[0] in ("run", "start") for step in self.steps[: self._number])
        return started > sum(line[0] == "ended" for line in checker.read_ledger(self._work))

    def _size_of_transfer(self, kind):
        match self.steps[self._number]:
            case "put", _, content if kind == BEFORE:
                return len(content)
            case "get", path:
                return len(checker.content(self._work / path) or b"")
            case "run", command if kind == MID_REPLY and "/dev/urandom;" in command:
                return 200_000
        return 0

    def _kill(self):
        if not self._was_killed and self._runner.poll() is None:
            self._was_killed = True
            self._runner.kill()
            self._note(KILL, self._call)

    def _begin_outage(self):
        """Either the box stays frozen until it is woken, or no wake-up works for a while."""
        if self._is_frozen:
            self._due.append(OUTAGE)
            return
        self._freeze()
        self._note(OUTAGE, self._call and not self._was_killed)
        if self._random.random() < 0.5:
            self._is_down = True
            self._later(self._random.uniform(0.2, self._patience / 3), self._end_outage)

    def _end_outage(self):
        self._is_down = False
        if not self._is_paused:
            self._thaw()

    def _freeze(self):
        self._box.freeze(refuse=self._random.random() < 0.5)
        self._is_frozen = True

    def _thaw(self):
        self._box.thaw()
        self._is_frozen = self._is_paused = False


def campaign(root, count, seed, patience=_PATIENCE, transports=tuple(CLIENTS)):
    image()
    shares = [len(range(index, count, len(transports))) for index in range(len(transports))]
    trials = [
        Trial(transport, root / transport, share, seed, patience)
        for transport, share in zip(transports, shares, strict=True)
    ]
    with ThreadPoolExecutor(len(trials)) as side_by_side:
        return list(side_by_side.map(Trial.run, trials))


def report(trials):
    def row(title, cell):
        print(f"| {title} | {' | '.join(str(cell(trial)) for trial in trials)} |")

    def steps(*kinds):
        return lambda trial: sum(step[0] in kinds for step in trial.steps)

    row("", lambda trial: trial.transport)
    row("---", lambda _: "---")
    row("commands", steps("run", "start"))
    row("files put in", steps("put"))
    row("files fetched", steps("get"))
    for kind in KINDS:
        row(kind, lambda trial, kind=kind: f"{trial.hits[kind]} of {trial.made[kind]}")
    row("seconds", lambda trial: round(trial.seconds))
    row("violations", lambda trial: len(trial.violations))
    for trial in trials:
        for violation in trial.violations[:10]:
            print(f"{trial.transport}: {violation}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=2000, help="commands in all")
    parser.add_argument("--seed", type=int, default=Random().randrange(10**6))
    parser.add_argument("--patience", type=float, default=_PATIENCE, help="in seconds")
    parser.add_argument("--transports", nargs="+", choices=CLIENTS, default=list(CLIENTS))
    options = parser.parse_args()
    root = Path(tempfile.mkdtemp(prefix="sva-boxes-"))
    print(f"Seed {options.seed}. The files are in {root}, and stay if a check fails.", flush=True)
    trials = campaign(root, **vars(options))
    report(trials)
    if any(trial.violations for trial in trials):
        sys.exit(1)
    shutil.rmtree(root)


if __name__ == "__main__":
    main()
