"""What every trial has: a home folder of its own, a harness, and the scripted model.

python -m tests.agents.real_harnesses.stage TRIAL HARNESS MODE
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from importlib import import_module
from pathlib import Path

import psutil

from supervisord_agent_client import Client
from tests.agents.streaming_model import serve
from tests.harness import SVA, until

from .model import Model
from .programs import PROGRAMS

PATIENCE = 120


def passed(check, how="yes"):
    print(f"PASSED {check}: {how}", flush=True)


def sva(*arguments):
    done = subprocess.run([*SVA, *arguments], capture_output=True, text=True, timeout=PATIENCE)
    print(done.stdout + done.stderr, flush=True)
    assert done.returncode == 0
    return done.stdout


def gated(name):
    """A command that ends at `open_gate`. Its verdict is computed, so only the output has it."""
    os.mkfifo(f"gate-{name}")
    wait = f"echo {name} >> ~/project/runs; read < ~/project/gate-{name}"
    return f"{wait}; echo verdict-{name}-$((6*7)); exit 3"


def open_gate(name):
    Path(f"gate-{name}").write_text("\n")


class Headless:
    def __init__(self, argv, prompt):
        self.process = subprocess.Popen([*argv, prompt], stdin=subprocess.DEVNULL)
        self.pid = self.process.pid

    def is_open(self):
        return self.process.poll() is None

    def close(self):
        self.process.terminate()


class Terminal:
    """sva itself provides the terminal."""

    def __init__(self, client, argv, ready, prompt):
        self.client = client
        self.job = client.start(argv, pty=True)
        self.pid = self.job.pid
        self.shows(ready)
        self.enter(prompt)

    def screen(self):
        return self.client.screen(self.job.id).text

    def shows(self, text):
        until(lambda: text in self.screen(), seconds=PATIENCE)

    def press(self, *keys):
        self.client.send(self.job.id, keys=keys)

    def enter(self, text):
        self.client.send(self.job.id, text)
        self.shows(text)
        time.sleep(1)  # An Enter that follows text at once is taken for part of a paste.
        self.press("enter")

    def is_open(self):
        return not self.client.get(self.job.id).done

    def close(self):
        print(self.screen(), flush=True)
        self.client.cancel(self.job.id, grace=2)


class Stage:
    """A subclass has `harnesses`, `checks` and `run`, which calls `passed` for each check."""

    def __init__(self, program, mode, client, stack):
        self.program, self.mode, self.client, self.stack = program, mode, client, stack
        self.model = Model()
        self.settings = [Path(each).expanduser() for each in program.prepare(serve(self.model))]

    def begin(self, name, *calls, resume=False):
        """Start the harness in this trial's mode, and ask the model to make these calls."""
        program, prompt = self.program, self.model.prompt(name, *calls)
        if self.mode == "headless":
            conversation = Headless(program.resume if resume else program.headless, prompt)
        elif resume:
            conversation = Terminal(self.client, program.reopen, program.reopened, prompt)
        else:
            conversation = Terminal(self.client, program.terminal, program.ready, prompt)
        self.stack.callback(conversation.close)
        return conversation

    def converse(self, name, *calls, resume=False):
        """`begin`, and wait until the model has made the calls and ended its turn."""
        conversation = self.begin(name, *calls, resume=resume)
        until(lambda: self.model.turns_ended[name], seconds=PATIENCE)
        assert len(self.model.calls[name]) == len(calls)
        return conversation

    def run_to_its_end(self, argv, name, *calls):
        run = Headless(argv, self.model.prompt(name, *calls))
        self.stack.callback(run.close)
        run.process.wait(PATIENCE)
        assert self.model.context[name]

    def jobs(self):
        """The harness's, oldest first."""
        return [
            job for job in self.client.list(all_owners=True, limit=10_000) if job.owner != "person"
        ][::-1]


def end_what_is_left(home):
    """Some harnesses leave a server of their own. All that has this home folder is ours."""
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.pid != os.getpid() and process.environ().get("HOME") == home:
                process.kill()


def load(trial):
    return import_module(f"{__package__}.trials.{trial}").Trial


def main(name, harness, mode):
    trial_type = load(name)
    with ExitStack() as stack:
        # Codex refuses a home under /tmp.
        scratch = tempfile.TemporaryDirectory(dir="/var/tmp", ignore_cleanup_errors=True)
        home, path = stack.enter_context(scratch), os.environ["PATH"]
        stack.callback(end_what_is_left, home)
        os.environ.clear()
        os.environ.update(PATH=path, HOME=home, TERM="xterm-256color", LANG="C.UTF-8")
        subprocess.run(["git", "init", "--quiet", f"{home}/project"], check=True)
        os.chdir(f"{home}/project")
        trial = trial_type(PROGRAMS[harness], mode, stack.enter_context(Client("person")), stack)
        try:
            trial.run()
        except BaseException:
            for plan, context in trial.model.context.items():
                print(f"\nPLAN {plan} called {trial.model.calls[plan]}")
                print(f"and got {trial.model.results[plan]}")
                print(f"in a request that ended {context[-6000:]}")
            raise


if __name__ == "__main__":
    main(*sys.argv[1:])
