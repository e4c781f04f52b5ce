"""Today's code beside a release's, each with its own daemon, client and MCP server."""

import json
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from statistics import median

import psutil

from tests.compatibility import releases

from ..meters import each, in_turns, time_in_turns
from ..peers import SLOTS
from ..report import at_least, at_most, ratio
from ..runners import Sva
from .profile import milliseconds_by_part
from .tools import serve_mcp

RELEASE = "0.3.0"
_CALLER = Path(__file__).parents[1] / "caller.py"


class Build(Sva):
    def __init__(self, folder, source):
        super().__init__(folder)
        self._source = source
        # Or `python -m` would prefer the source in the current directory.
        self.environment |= {"PYTHONPATH": f"{source}:{source}/client", "PYTHONSAFEPATH": "1"}
        self._caller = None

    def start(self):
        super().start()
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self._caller = psutil.Popen([sys.executable, _CALLER], env=self.environment, **pipes)
        assert Path(json.loads(self._caller.stdout.readline())).is_relative_to(self._source)
        self.turn(1, 0.1)
        is_release = self._source != releases.PROJECT
        assert (self.client.status().version == RELEASE) == is_release

    def turn(self, threads, seconds):
        """The time of each `run("true")`."""
        print(json.dumps([threads, seconds]), file=self._caller.stdin, flush=True)
        return json.loads(self._caller.stdout.readline())

    def cpu_per_job(self, seconds):
        """By part. It leaves out bash, which is the same for every build."""
        before = milliseconds_by_part(self._caller, self.process)
        jobs = len(self.turn(1, seconds))
        used = milliseconds_by_part(self._caller, self.process) - before
        return [{part: taken / jobs for part, taken in {"all": used.total(), **used}.items()}]

    def jobs_a_second(self, seconds):
        began = time.perf_counter()
        return [len(self.turn(SLOTS, seconds)) / (time.perf_counter() - began)]

    def close(self):
        if self._caller is not None:
            self._caller.communicate(timeout=60)
        super().close()


def release(bench):
    """Release 0.3.0 comes from git history. The two builds take turns, each with a client process
    of its own. The MCP call is `echo hello`, through `sva mcp --session`. Medians."""
    releases.unpack(RELEASE, old := bench.folder / "source")
    sources = {"today": releases.PROJECT, RELEASE: old}
    builds = {name: bench.start(Build, name, source=source) for name, source in sources.items()}
    rounds = bench.scale(30, quick=1)

    def compared(measure, samples, target=None, unit="ms"):
        medians = each(median, samples)
        return ratio(f"{measure}, to {RELEASE}'s", medians["today"], medians[RELEASE], target, unit)

    times = in_turns(builds, rounds, lambda build: build.turn(1, 0.15))
    yield compared('`run("true")`', times, at_most(0.75))
    used = in_turns(builds, rounds // 2 + 1, lambda build: build.cpu_per_job(0.2))
    for part in used["today"][0]:
        in_part = {name: [turn[part] for turn in turns] for name, turns in used.items()}
        yield compared(f"its CPU time in {part}", in_part)
    servers = {name: serve_mcp(bench, build, "--session") for name, build in builds.items()}
    calls = {name: partial(server.run, "echo hello") for name, server in servers.items()}
    yield compared("a `shell` call with a session", time_in_turns(calls, rounds, 0.2), at_most(0.6))
    rates = in_turns(builds, rounds // 2 + 1, lambda build: build.jobs_a_second(0.5))
    yield compared(f"jobs/s, {SLOTS} at once", rates, at_least(1.4), "jobs/s")
