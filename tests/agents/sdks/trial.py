"""What every integration goes through, once with its SDK's plain backend and once with sva."""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from tests.agents.sdks.model import serving
from tests.agents.streaming_model import Call
from tests.harness import alive, until

NO_TELEMETRY = {
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "DO_NOT_TRACK": "1",
    "FASTMCP_CHECK_FOR_UPDATES": "off",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "PYDANTIC_AI_NO_BANNER": "1",
}
PATIENCE = 240
PROMPT = "Run the suite."
# The command computes its output and its exit code, so a quotation of it matches neither.
VERDICT = "verdict-42"
EXIT_CODE = re.compile(r"exit[^\d$]{0,16}37\b", re.IGNORECASE)


class Outcome(NamedTuple):
    runs: int
    result: str

    def __str__(self):
        return f"ran {'once' if self.runs == 1 else f'{self.runs} times'}, {self.result}"


ONE_TRUE_RUN = Outcome(1, "got its result")


class Trial:
    """One program with one backend, and a box and a model of its own.

    Each module in `integrations/` has a subclass named `Integration`. Its program is started as
    `ARGV CHAT PROMPT`, and resumed as `ARGV CHAT`. It uses CHAT as sva's owner, keeps its state
    in the current directory, and exits with 0 when it has nothing left to do.
    """

    plain_backend: str
    """What the table calls the backend that sva replaces."""

    waits_for_the_command = False
    """Whether the resumed program says nothing to the model until the command has ended."""

    def __init__(self, box, backend):
        self.box = box
        self.backend = backend  # "plain" or "sva"
        self.command = None
        self.heard = []  # The conversation in each request since the program was last started.
        self.log = box.root / "program.log"
        url = box.cleanup.enter_context(serving(self.hear))
        self.env = NO_TELEMETRY | {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "HOME": str(box.root),
            "TMPDIR": str(box.root),
            "SVA_HOME": str(box.home),
            "SVA_CONFIG": str(box.config),
            "ANTHROPIC_BASE_URL": url,
            "ANTHROPIC_API_KEY": "scripted",
            "OPENAI_BASE_URL": url,
            "OPENAI_API_KEY": "scripted",
        }
        self.argv = self.set_up()

    # What an integration overrides.

    def set_up(self):
        """Returns the argv of the program for `self.backend`. It may change `self.env`."""
        raise NotImplementedError

    def call(self, request):
        """The model's reply that runs `self.command`. model.py says what a reply can be."""
        names = [tool["name"] for tool in request["tools"]]
        name = next(name for name in names if name.endswith(("shell", "Bash")))
        return Call({"name": name}, {"command": self.command})

    def reply(self, request):
        """Like a real model, it runs the command again if its call was dropped or interrupted."""
        if VERDICT in self.heard[-1]:
            return "I have the result."
        if any(news in self.heard[-1] for news in ("STILL RUNNING", "never started")):
            return "I will wait."
        return self.call(request) if len(self.heard) <= 5 else "I give up."

    def owner(self, chat):
        return chat

    def prompt(self):
        return PROMPT

    def result(self):
        """The text in which the program has passed the command's result on."""
        return self.heard[-1] if self.heard else ""

    def further_scenes(self):
        """Functions that take no arguments, and check more of what the program does with sva."""
        return []

    # What scenes are made of.

    def hear(self, request):
        if not request.get("tools"):
            return "No tools."
        self.heard.append(json.dumps(request.get("messages") or request["input"]))
        return self.reply(request)

    def hold_command(self, chat):
        """Makes `self.command`, which ends once the returned gate is opened."""
        gate = self.box.gate(chat)
        self.command = (
            f"echo $$ >> {chat}.runs; run=$(wc -l < {chat}.runs); {gate}; "
            "echo verdict-$((6*7)) of run $run; (exit $((30+7)))"
        )
        return gate

    def runs(self, chat):
        """The PID of each shell that has started the command."""
        path = self.box.work / f"{chat}.runs"
        return [int(line) for line in path.read_text().splitlines()] if path.exists() else []

    @contextmanager
    def running(self, *arguments, cwd=None, env=None):
        """Kills the program's process group on the way out."""
        self.heard.clear()
        with self.log.open("w") as log:
            self.program = subprocess.Popen(
                [*self.argv, *arguments],
                cwd=cwd or self.box.work,
                env=self.env | (env or {}),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=0,
            )
        try:
            yield
        except AssertionError as error:
            error.add_note(f"The program printed:\n{self.log.read_text()}")
            error.add_note(f"The model last heard: {self.heard[-1:]}")
            raise
        finally:
            with suppress(ProcessLookupError):
                os.killpg(self.program.pid, signal.SIGKILL)
            self.program.wait()

    def has_exited(self):
        return self.program.poll() is not None

    def until(self, condition):
        until(lambda: condition() or self.has_exited(), PATIENCE)
        assert condition(), "The program exited early."

    def finish(self):
        """Waits for the program to exit, and returns its `result`."""
        until(self.has_exited, PATIENCE)
        assert self.program.returncode == 0
        return self.result()

    def outcome(self, chat):
        result = self.finish()
        runs, verdicts = len(self.runs(chat)), re.findall(rf"{VERDICT} of run (\d+)", result)
        if not verdicts:
            return Outcome(runs, "got no result")
        got = "result" if EXIT_CODE.search(result) else "output but no exit code"
        return Outcome(runs, f"got its {got}" if runs == 1 else f"got run {verdicts[-1]}'s {got}")

    def check_one_run(self, chat):
        assert (outcome := self.outcome(chat)) == ONE_TRUE_RUN, outcome
        if self.backend == "sva":
            sva = self.box.client(self.owner(chat))
            jobs = [job for job in sva.list() if f"{chat}.runs" in job.command]
            assert [job.exit_code for job in jobs] == [37], jobs
            assert sva.inbox() == [], "The result is still unread."

    def connections(self):
        """The inodes of the daemon's control socket, which gains one for each client."""
        sockets = [line.split() for line in Path("/proc/net/unix").read_text().splitlines()]
        return {each[6] for each in sockets if each[-1] == str(self.box.home / "control.sock")}

    def kill_in_the_command(self, chat):
        """Returns the gate that the command is held at."""
        gate = self.hold_command(chat)
        with self.running(chat, self.prompt()):
            self.until(lambda: self.runs(chat))
        return gate

    def observe(self, chat):
        if self.backend == "sva":
            self.check_one_run(chat)
        return self.outcome(chat)

    # The scenes.

    def no_kill(self):
        self.hold_command("calm").open()
        with self.running("calm", self.prompt()):
            self.check_one_run("calm")

    def resumed_while_the_command_runs(self):
        gate = self.kill_in_the_command("early")
        connections = self.connections()

        def has_caught_up():
            if self.backend == "plain":
                return len(self.runs("early")) > 1
            if self.waits_for_the_command:
                return self.connections() - connections
            return self.heard

        with self.running("early"):
            until(lambda: has_caught_up() or self.has_exited(), PATIENCE)
            gate.open()
            return self.observe("early")

    def resumed_after_the_command_ended(self):
        self.kill_in_the_command("late").open()
        until(lambda: not alive(self.runs("late")[0]))
        sva = self.box.client(self.owner("late"))
        until(lambda: all(job.done for job in sva.list()))
        with self.running("late"):
            return self.observe("late")
