"""OpenCode's rules for `bash` hold for sva's `shell`, and a subagent has a shell of its own."""

import json
import os
from pathlib import Path

from tests.harness import until

from ..programs import write
from ..stage import PATIENCE, Headless, Stage, gated, open_gate, passed, sva

DENIED = "prevents you from using this specific tool call"
RULES = {"bash": {"touch denied*": "deny", "touch asked*": "ask"}}
DENIED_SCRIPTS = (
    "touch denied",
    "touch first && touch denied",
    "echo $(touch denied)",
    "for each in 1; do true | touch denied; done",
    "touch first; touch denied-by-project",
)


def shell(command, **more):
    return "shell", {"command": command, **more}


class Trial(Stage):
    harnesses = ("opencode",)
    checks = (
        *("allow", "deny", "deny with --trust", "ask", "directories", "job_send", "unparsed"),
        *("an agent's rules", "a rule for sva_shell", "a subagent", "Esc"),
    )

    def run(self):
        write("~/.config/supervisord-agent/config.toml", "shell_wait = 3\n")
        sva("setup", "opencode", "--install")
        self.allows_by_default()
        self.configure(RULES)
        self.denies("deny")
        sva("setup", "opencode", "--install", "--trust")
        self.denies("trusted")
        passed("deny")
        passed("deny with --trust")
        self.asks()
        self.keeps_to_the_project()
        self.judges_typing()
        self.follows_an_agents_rules()
        self.obeys_a_rule_for_itself()
        self.keeps_a_subagent_apart()
        if self.mode == "terminal":
            self.survives_esc()

    def configure(self, rules, **agents):
        agents = {name: {"permission": each} for name, each in agents.items()}
        (path,) = self.settings
        write(path, json.loads(path.read_text()) | {"permission": rules, "agent": agents})

    def results(self, name, *calls):
        """Of calls that nobody is asked about."""
        self.converse(name, *calls).close()
        return self.model.results[name]

    def is_asked(self, name, *calls, prompt, makes):
        """The last call runs only once the user agrees, and a headless run refuses it."""
        conversation = self.begin(name, *calls)
        if isinstance(conversation, Headless):
            conversation.process.wait(PATIENCE)
            assert len(self.model.calls[name]) == len(calls)
            assert not self.model.turns_ended[name]  # A refusal ends the run, as for `bash`.
            assert not Path(makes).exists()
            return
        conversation.shows("Permission required")
        conversation.shows(prompt)
        assert not Path(makes).exists()
        conversation.press("enter")
        until(Path(makes).exists, seconds=PATIENCE)
        conversation.close()

    def allows_by_default(self):
        (result,) = self.results("default", shell("echo $((6*7)) | cat"))
        assert "succeeded" in result
        assert "\n42" in result
        assert "never start it again" in self.model.context["default"]
        assert "A bash script." in self.model.context["default"]
        passed("allow")

    def denies(self, name):
        write("opencode.json", {"permission": {"bash": {"* denied-by-project": "deny"}}})
        own = "bash", {"command": "touch denied"}
        *refusals, allowed = self.results(name, own, *map(shell, DENIED_SCRIPTS), shell("pwd"))
        assert [DENIED in each for each in refusals] == [True] * (1 + len(DENIED_SCRIPTS))
        assert "succeeded" in allowed
        assert not [*Path().glob("denied*"), *Path().glob("first")]
        os.remove("opencode.json")

    def asks(self):
        command = "true && touch asked"
        self.is_asked("ask", shell(command), prompt=f"$ {command}", makes="asked")
        passed("ask")

    def keeps_to_the_project(self):
        (outside := Path.home() / "outside").mkdir()
        self.is_asked(
            "outside",
            shell("touch agreed", cwd="../outside"),
            prompt="Access external directory",
            makes=outside / "agreed",
        )
        self.configure(RULES | {"external_directory": "deny"})
        *refusals, moved, stranded, back = self.results(
            "directories",
            shell("touch escaped", cwd=str(outside)),
            shell("touch ../outside/escaped"),
            shell("cd ../outside"),
            shell('cd "$HOME/outside"'),  # OpenCode does not judge a path with a variable either.
            shell("touch escaped"),
            shell("pwd", fresh=True),
        )
        assert [DENIED in each for each in (*refusals, stranded)] == [True] * 4
        assert f"The directory is now {outside}" in moved
        assert "fresh" in stranded
        assert os.getcwd() in back
        assert not (outside / "escaped").exists()
        passed("directories")

    def judges_typing(self):
        def send(text, **more):
            return "job_send", {"job_id": "repl", "input": text, **more}

        repl = shell("bash --norc", pty=True, name="repl")
        _, refused, *_ = self.results(
            "typing", repl, send("true; touch denied"), send("touch typed"), send("exit")
        )
        assert DENIED in refused
        assert (Path("typed").exists(), Path("denied").exists()) == (True, False)
        edited = send("touch edited-", keys=["backspace", "enter"])
        repl = shell("bash --norc --noprofile", pty=True, name="repl")
        self.is_asked("edited", repl, edited, prompt="unchecked_sva_command", makes="edited")
        passed("job_send")
        unparsed = shell("touch unparsed\nif")
        self.is_asked("unparsed", unparsed, prompt="unchecked_sva_command", makes="unparsed")
        passed("unparsed")

    def task(self, name, *calls):
        prompt = self.model.delegate(name, *calls)
        return "task", {"description": name, "prompt": prompt, "subagent_type": "general"}

    def follows_an_agents_rules(self):
        self.configure({}, general={"bash": {"touch *": "deny"}}, plan={"bash": "deny"})
        self.results("lenient", self.task("strict", shell("touch child")), shell("touch parent"))
        assert DENIED in self.model.results["strict"][0]
        assert (Path("parent").exists(), Path("child").exists()) == (True, False)
        self.run_to_its_end([*self.program.headless, "--agent=plan"], "plan", shell("touch plan"))
        assert self.model.calls["plan"] == []
        assert "sva_job_list" in self.model.context["plan"]
        passed("an agent's rules")

    def obeys_a_rule_for_itself(self):
        self.configure({"sva_shell": {"*": "allow", "touch denied": "deny"}, "bash": "deny"})
        refused, _ = self.results("own", shell("true; touch denied"), shell("touch own"))
        assert DENIED in refused
        assert (Path("own").exists(), Path("denied").exists()) == (True, False)
        passed("a rule for sva_shell")

    def keeps_a_subagent_apart(self):
        """The parent's job ends while the subagent works, and only the parent hears of it."""
        self.configure({})
        model = self.model
        for folder in ("upper", "lower"):
            os.mkdir(folder)
        task = self.task(
            "child",
            shell("pwd; cd lower"),
            shell("cat ~/project/gate-sync"),
            ("job_wait", {"wait": 1}),
            ("job_list", {}),
            shell(gated("child")),
        )
        os.mkfifo("gate-sync")
        self.begin("parent", shell("cd upper"), shell(gated("parent")), task, shell("pwd"))
        until(lambda: len(model.calls["child"]) >= 2, seconds=PATIENCE)
        open_gate("parent")
        until(lambda: any(job.exit_code == 3 for job in self.jobs()), seconds=PATIENCE)
        open_gate("sync")
        until(lambda: model.turns_ended["child"], seconds=PATIENCE)
        assert model.calls["parent"][-1] == "task"  # The subagent is held until its job ends.
        open_gate("child")
        until(lambda: model.turns_ended["parent"], seconds=PATIENCE)

        assert f"\n{os.getcwd()}\n" in model.results["child"][0]
        assert f"\n{os.getcwd()}/upper" in model.results["parent"][-1]
        assert "gate-parent" not in model.context["child"]
        verdicts = ("verdict-parent-42", "verdict-child-42")
        assert [model.context["parent"].count(each) for each in verdicts] == [1, 0]
        assert [model.context["child"].count(each) for each in verdicts] == [0, 1]
        passed("a subagent")

    def survives_esc(self):
        """The cancelled wait must not take the job's result."""
        terminal = self.begin("esc", shell(gated("esc")), ("job_wait", {}))
        terminal.shows("sva_job_wait")
        terminal.press("esc")
        terminal.shows("again to interrupt")
        terminal.press("esc")
        terminal.shows("interrupted")
        open_gate("esc")
        until(lambda: "verdict-esc-42" in self.model.context["esc"], seconds=PATIENCE)
        passed("Esc")
