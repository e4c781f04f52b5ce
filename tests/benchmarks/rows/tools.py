"""A `shell` call over MCP: beside a peer, in a session, and as a server's first."""

import itertools
import json
import os
import shlex
import shutil
import subprocess
import sys
from contextlib import closing
from functools import partial
from pathlib import Path
from statistics import median

from supervisord_agent_client import Client
from tests.harness import SVA, alive

from ..meters import each, in_turns, milliseconds, time_in_turns
from ..report import at_most, ratio
from ..runners import Sva, poll

PEER = "mcp-shell-server"
HELLO = {
    "protocolVersion": "2025-11-25",
    "capabilities": {},
    "clientInfo": {"name": "benchmark", "version": "1"},
}


class Server:
    """Driven by bare JSON-RPC, so that no client's cost dilutes a ratio."""

    def __init__(self, argv, environment):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self._process = subprocess.Popen(argv, env=environment, text=True, bufsize=1, **pipes)
        self._ids = itertools.count()
        self._ask("initialize", HELLO)
        self._send(method="notifications/initialized")
        self._ask("tools/list", {})

    def run(self, command, tool="shell"):
        result = self._ask("tools/call", {"name": tool, "arguments": {"command": command}})
        assert "hello" in result["content"][0]["text"].splitlines(), result

    def close(self):
        self._process.communicate(timeout=60)

    def _send(self, **message):
        self._process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}) + "\n")

    def _ask(self, method, params):
        self._send(id=(number := next(self._ids)), method=method, params=params)
        replies = map(json.loads, self._process.stdout)
        return next(reply["result"] for reply in replies if reply.get("id") == number)


def serve_mcp(bench, sva, *options):
    environment = sva.environment | {"HOME": str(bench.folder)}  # No login files of the user's.
    return bench.enter_context(closing(Server([*SVA, "mcp", *options], environment)))


def peer(bench):
    """`echo hello` through each server in turn. mcp-shell-server stores nothing, and runs `echo`
    without a shell. It needs an older SDK, so install it apart, as `pipx` does. Medians."""
    calls = {"sva": partial(serve_mcp(bench, bench.sva()).run, "echo hello")}
    if shutil.which(PEER):
        server = Server([PEER], os.environ | {"ALLOW_COMMANDS": "echo"})
        bench.callback(server.close)
        calls[PEER] = partial(server.run, ["echo", "hello"], "shell_execute")
    times = each(median, time_in_turns(calls, bench.scale(20, quick=1)))
    yield ratio(f"a `shell` call, to {PEER}'s", times["sva"], times.get(PEER), at_most(0.8))


def session(bench):
    """`echo hello` through each server in turn. A session has sourced a venv's `activate`, or the
    `nvm.sh` in `$NVM_DIR`. Medians."""
    sva, venv = bench.sva(), bench.folder / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    nvm = Path(os.environ.get("NVM_DIR", Path.home() / ".nvm"), "nvm.sh")
    calls = {"none": partial(serve_mcp(bench, sva).run, "echo hello")}
    for name, script in {"venv": venv / "bin/activate", "nvm": nvm}.items():
        if script.exists():
            server = serve_mcp(bench, sva, "--session", f"--owner={name}")
            server.run(f"source {shlex.quote(str(script))} && echo hello")
            calls[name] = partial(server.run, "echo hello")
    times = each(median, time_in_turns(calls, bench.scale(20, quick=1)))
    measure = "a `shell` call with `--session` and a venv, to one without"
    yield ratio(measure, times["venv"], times["none"], at_most(1.3))
    yield ratio("the same with nvm", times.get("nvm"), times["none"])


def first_call(bench):
    """A new server for each call, which comes as soon as it has listed its tools. In turn, no
    daemon ran before it, or one that had already run a job. Medians."""
    (folder := bench.folder / "absent").mkdir()
    absent, running = Sva(folder), bench.sva()
    running.run("true")

    def stop_daemon():
        with Client(home=absent.home.path) as client:
            if status := client.shutdown():
                poll(lambda: not alive(status.pid))

    def first(sva):
        stop_daemon()
        with closing(Server([*SVA, "mcp"], sva.environment)) as server:
            return [milliseconds(partial(server.run, "echo hello"))]

    bench.callback(stop_daemon)
    homes = {"absent": absent, "running": running}
    times = each(median, in_turns(homes, bench.scale(5, quick=1), first))
    measure = "the first MCP call when no daemon ran, to when one did"
    yield ratio(measure, times["absent"], times["running"], at_most(1.2))
