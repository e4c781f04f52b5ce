"""sva's `shell` gives no more than Codex's own: the same rules, and the same sandbox."""

import os
import signal
import subprocess
from pathlib import Path

from tests.harness import until

from ..programs import write
from ..stage import PATIENCE, Stage, gated, open_gate, passed, sva

RULES = """
prefix_rule(pattern=["git", "push"], decision="forbidden", justification="Open a pull request.")
prefix_rule(pattern=["mkdir"], decision="prompt")
prefix_rule(pattern=["rm", "-f", "allowed"], decision="allow")
"""
READ_ONLY = "Read-only file system"


def shell(command, **more):
    return "shell", {"command": command, **more}


class Trial(Stage):
    harnesses = ("codex",)
    checks = (
        *(
            "deny",
            "allow",
            "ask",
            "the sandbox",
            "a session and a terminal",
            "an untrusted project",
        ),
        *("deny with --trust", "a subagent", "the sandbox after Codex has exited"),
    )

    def run(self):
        write("~/.codex/rules/default.rules", RULES)
        write(".codex/rules/own.rules", 'prefix_rule(pattern=["shred"], decision="forbidden")')
        write("~/.config/supervisord-agent/config.toml", "shell_wait = 5\n")
        assert "inside Codex's sandbox" in sva("setup", "codex", "--install")
        self.denies("deny", "deny")
        self.allows()
        self.asks()
        self.confines()
        self.distrusts()
        assert "Your rules hold" in sva("setup", "codex", "--install", "--trust")
        self.denies("trusted", "deny with --trust")
        self.delegates()
        self.outlives_codex()

    def results_of(self, name, *calls):
        self.quit(self.converse(name, *calls))
        return self.model.results[name]

    def quit(self, conversation):
        """Codex's terminals leave a server, which would keep its plugin's old options."""
        conversation.close()
        until(lambda: not conversation.is_open())
        if self.mode == "terminal":
            subprocess.run(["codex", "app-server", "daemon", "stop"], check=True)

    def denies(self, name, check):
        commands = ("git push", "touch ran && git push", "echo $(env git push)", "shred -n0 x")
        before = self.jobs()
        results = self.results_of(name, *map(shell, commands))
        assert all("the user's rules forbid" in each for each in results)
        assert "Open a pull request." in results[1]
        assert (self.jobs(), Path("ran").exists()) == (before, False)
        passed(check)

    def allows(self):
        write("allowed", "")
        self.results_of("allow", shell("rm -f allowed"), shell("touch unasked"))
        assert (Path("allowed").exists(), Path("unasked").exists()) == (False, True)
        passed("allow")

    def answer(self, conversation, question, *keys):
        if self.mode == "terminal":
            conversation.shows(question)
            conversation.shows("Run it?")
            print(conversation.screen(), flush=True)
            conversation.press(*keys)

    def asks(self):
        calls = shell("true && mkdir approved"), shell("mkdir refused"), shell("rm -f unasked")
        conversation = self.begin("ask", *calls)
        self.answer(conversation, "shell: true && mkdir approved", "enter")
        self.answer(conversation, "shell: mkdir refused", "down", "enter")
        self.answer(conversation, "It deletes files by force.", "esc")
        until(lambda: self.model.turns_ended["ask"], seconds=PATIENCE)
        self.quit(conversation)
        assert Path("approved").exists() == (self.mode == "terminal")
        assert (Path("refused").exists(), Path("unasked").exists()) == (False, True)
        assert "needs the user's approval" in self.model.results["ask"][1]
        passed("ask", "yes" if self.mode == "terminal" else "refused")

    def confines(self):
        write(".env", "API_TOKEN=f00dfeed-4242-aaaa-9999")
        os.mkdir("inner")
        persons = self.client.start(["cat"], pty=True)
        outside, hook, typed, _, kept, killed, _, reply = self.results_of(
            "confined",
            shell("touch ~/outside"),
            shell("touch .git/hooks/pre-commit"),
            ("job_send", {"job_id": persons.id, "input": "hello"}),
            shell("cd inner; export KEPT=yes"),
            shell("source ../.env; echo $KEPT $API_TOKEN $PWD"),
            shell("kill -TERM $$"),
            shell("read -p 'Name: ' name </dev/tty; echo hello $name", pty=True, name="asking"),
            ("job_send", {"job_id": "asking", "input": "Ada"}),
        )
        self.client.cancel(persons.id)
        assert READ_ONLY in outside
        assert READ_ONLY in hook
        assert "outside your sandbox" in typed
        passed("the sandbox")
        assert f"yes [masked $API_TOKEN] {os.getcwd()}/inner" in kept
        assert "Ended by signal 15" in killed
        assert "hello Ada" in reply
        passed("a session and a terminal")

    def distrusts(self):
        """There, Codex's own shell asks about every command."""
        (settings,) = self.settings
        before = settings.read_text()
        settings.write_text(before.replace('"trusted"', '"untrusted"'))
        self.run_to_its_end(self.program.headless, "distrust", shell("touch ran"))
        settings.write_text(before)
        assert "You do not trust this project." in self.model.results["distrust"][0]
        passed("an untrusted project", "yes, headless")

    def delegates(self):
        model = self.model
        calls = shell("cd inner"), shell(gated("child")), ("job_list", {})
        task = model.delegate("child", *calls, ("job_wait", {}))
        spawn = "spawn_agent", {"message": task}
        conversation = self.converse("parent", shell(gated("parent")), spawn)
        until(lambda: "job_wait" in model.calls["child"], seconds=PATIENCE)
        open_gate("child")
        until(lambda: model.turns_ended["child"], seconds=PATIENCE)
        model.plans["parent"].append(shell("echo in $PWD."))
        open_gate("parent")
        until(lambda: f"in {os.getcwd()}." in model.context["parent"], seconds=PATIENCE)
        until(lambda: "verdict-parent-42" in model.context["parent"], seconds=PATIENCE)
        self.quit(conversation)
        assert "verdict-child-42" in model.context["child"]
        assert "nothing will wake you" in model.results["child"][1]
        assert "gate-parent" not in model.context["child"]
        assert "verdict-child-42" not in model.context["parent"]
        passed("a subagent")

    def outlives_codex(self):
        os.mkfifo("gate-late")
        command = "read < gate-late; touch inside ~/outside"
        self.results_of("late", shell(command, service=True, name="late"))
        job = self.jobs()[-1]
        assert job.launcher == self.jobs()[0].launcher  # Or a resumed thread would lose its state.
        for is_restarted in (False, True):
            if is_restarted:
                job = self.client.restart(job.id)
            open_gate("late")
            assert READ_ONLY in self.client.wait(job.id).tail
            assert not Path("~/outside").expanduser().exists()
            os.unlink("inside")
        assert self.client.cancel(self.client.restart(job.id).id).signal == signal.SIGTERM
        assert not Path(".agents").exists()  # Codex's stand-in, which it removes if not killed.
        passed("the sandbox after Codex has exited")
