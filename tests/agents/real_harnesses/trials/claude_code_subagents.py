"""Claude Code's subagents, and a conversation that moves to the background."""

import os
import re
import subprocess
from pathlib import Path

from tests.harness import until

from ..programs import write
from ..stage import PATIENCE, Stage, gated, open_gate, passed, sva
from .claude_code_rules import break_the_mod, shell

# A subagent lacks the tools if it starts before the server is up, and this call waits for that.
LIST = "job_list", {}


class Trial(Stage):
    harnesses = ("claude-code",)
    checks = ("a subagent", "what it leaves", "a worktree", "without the mod", "/background", "←")

    def run(self):
        write("~/.config/supervisord-agent/config.toml", "shell_wait = 2\n")
        os.mkdir("below")
        sva("setup", self.program.name, "--install", "--trust")
        self.keeps_apart("one")
        passed("a subagent")
        self.hears_what_is_left()
        self.works_in_its_worktree()
        if self.mode == "terminal":
            self.moves("command", lambda terminal: terminal.enter("/background"))
            passed("/background")
            self.moves("key", lambda terminal: terminal.press("left"))
            passed("←")

        break_the_mod()
        write(".claude/settings.local.json", {"permissions": {"allow": ["mcp__plugin_sva_sva"]}})
        self.keeps_apart("two")
        passed("without the mod")

    def subagent(self, name, *calls, **more):
        return "Agent", {"description": name, "prompt": self.model.delegate(name, *calls), **more}

    def hears(self, plan, job):
        until(lambda: f"verdict-{job}-42" in self.model.context[plan], seconds=PATIENCE)

    def keeps_apart(self, name):
        model, kid = self.model, f"{name}kid"
        # The parent's job ends while the subagent works, and before the subagent's next call.
        ends_the_parents = f"cd below; echo > ~/project/gate-{name}"
        parents, subagents = shell(gated(name)), shell(gated(kid))
        agent = self.subagent(kid, shell(ends_the_parents), shell("pwd"), subagents)
        conversation = self.begin(name, parents, agent)
        until(lambda: model.turns_ended[kid], seconds=PATIENCE)
        self.hears(name, name)
        model.plans[name].append(shell("echo parent is in $PWD."))
        open_gate(kid)
        self.hears(kid, kid)
        until(lambda: f"parent is in {os.getcwd()}." in model.context[name], seconds=PATIENCE)
        assert f"{os.getcwd()}/below" in model.results[kid][-2]
        assert model.context[name].count(f"verdict-{name}-42") == 1
        assert f"verdict-{name}-42" not in model.context[kid]
        assert f"verdict-{kid}-42" not in model.context[name]
        if self.mode == "headless":
            assert conversation.process.wait(PATIENCE) == 0

    def hears_what_is_left(self):
        model, service = self.model, shell(gated("web"), service=True, name="web")
        conversation = self.begin("heir", LIST, self.subagent("starter", service))
        until(lambda: "of starter is over" in model.context["heir"], seconds=PATIENCE)
        if self.mode == "headless":  # It does not wait for a service.
            assert conversation.process.wait(PATIENCE) == 0
        open_gate("web")
        if self.mode == "headless":
            until(lambda: self.jobs()[-1].done)
            self.run_to_its_end(self.program.resume, "heir")
        self.hears("heir", "web")
        passed("what it leaves")

    def works_in_its_worktree(self):
        person = ["-c", "user.name=a", "-c", "user.email=a@example.com"]
        subprocess.run(["git", *person, "commit", "-qm", "first", "--allow-empty"], check=True)
        self.begin("isolating", LIST, self.subagent("isolated", shell("pwd"), isolation="worktree"))
        until(lambda: self.model.turns_ended["isolated"], seconds=PATIENCE)
        assert "/worktrees/" in self.model.results["isolated"][-1]
        passed("a worktree")

    def moves(self, name, to_the_background):
        terminal = self.converse(name, shell("cd below"), shell(gated(name)))
        terminal.shows(f"of {name} is over")
        moved = Path.home() / ".local/state/supervisord-agent/harnesses/moved"
        earlier = set(moved.glob("*"))
        to_the_background(terminal)
        until(lambda: set(moved.glob("*")) - earlier, seconds=PATIENCE)
        self.model.plans[name].append(shell("echo still in $PWD."))
        open_gate(name)
        self.hears(name, name)
        until(
            lambda: f"still in {os.getcwd()}/below." in self.model.context[name], seconds=PATIENCE
        )
        # A job that ends during the move is also in the list that the new process begins with.
        assert len(re.findall(f"(?<!Last line: )verdict-{name}-42", self.model.context[name])) == 1
