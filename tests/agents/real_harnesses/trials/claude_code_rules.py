"""sva's `shell` and `job_send` give no more than Claude Code's Bash."""

import json
import time
from pathlib import Path

from tests.harness import until

from ..programs import write
from ..stage import PATIENCE, Headless, Stage, Terminal, passed, sva

RUNS, ASKS, REFUSED = "runs", "asks", "refused"
QUESTION = "Do you want to proceed?"
REFUSALS = ("has been denied", "deny rule", "My hook has denied it", "settings forbid")
SHELL = "mcp__plugin_sva_sva__shell"
RULES = {
    "allow": ["Bash(touch:*)", "Bash(python3:*)"],
    "ask": ["Bash(rmdir:*)"],
    "deny": ["Bash(git push:*)", "Read(./vault/key)"],
}
HOOK = """case $(cat) in
*forbidden*) echo My hook has denied it >&2; exit 2;;
*doubtful*) echo '{"hookSpecificOutput": {"hookEventName": "PreToolUse",
    "permissionDecision": "ask"}}';;
esac"""


def shell(command, **more):
    return "shell", {"command": command, **more}


def break_the_mod():
    for copy in Path.home().glob("**/register.js"):
        copy.write_text("this is not JavaScript")


class Trial(Stage):
    harnesses = ("claude-code",)
    checks = (
        *("deny, ask and allow", "directories and state", "with --trust", "job_send", "hooks"),
        *("a rule for the tool", "plan mode", "the sandbox", "a broken mod"),
    )

    def run(self):
        write("vault/key", "the-key")
        sva("setup", self.program.name, "--install")
        self.installed = json.loads(self.settings[0].read_text())
        self.without_trust()
        sva("setup", self.program.name, "--install", "--trust")
        self.with_trust()
        self.sandboxed()

        self.configure()
        break_the_mod()
        self.expect((shell("touch unjudged"), ASKS), (("job_list", {}), RUNS))
        passed("a broken mod")

    def without_trust(self):
        self.configure()
        self.expect(
            (shell("touch allowed"), RUNS),
            (shell("ls"), RUNS),
            (shell("git push"), REFUSED),
            (shell("touch denied && git push"), REFUSED),
            (shell("rmdir vault"), ASKS),
            (shell("mkdir unlisted"), ASKS),
        )
        assert Path("allowed").exists()
        passed("deny, ask and allow")

        self.expect(
            (shell("cat passwd", cwd="/etc"), ASKS),
            (shell("cat key", cwd="vault"), REFUSED),
            (shell("cd vault"), RUNS),
            (shell("cat key"), REFUSED),
            (shell("python3 -V"), RUNS),
            (shell("touch fetched", fresh=True, ready={"http": "http://127.0.0.1:9"}), ASKS),
        )
        self.configure({"allow": [*RULES["allow"], "Bash(source setup)"]})
        write("setup", "export GIT_DIR=~/elsewhere")
        self.expect(
            (shell("source setup"), RUNS),
            (shell("git log"), ASKS),
            (shell("git log", fresh=True), RUNS),
        )
        passed("directories and state")

    def with_trust(self):
        hook = {"matcher": "Bash", "hooks": [{"type": "command", "command": HOOK}]}
        self.configure(hooks={"PreToolUse": [hook]})
        self.expect(
            (shell("echo once >> trusted"), RUNS),
            (shell("git push"), REFUSED),
            (shell("mkdir denied && git push"), REFUSED),
            (shell("cat key", cwd="vault"), REFUSED),
            (shell("true && rmdir vault"), ASKS),
        )
        assert Path("trusted").read_text() == "once\n"
        passed("with --trust")

        self.expect(
            (shell("bash --norc", pty=True, name="sh"), RUNS),
            (("job_send", {"job_id": "sh", "input": "git push"}), REFUSED),
            (("job_send", {"job_id": "sh", "input": "rmdir vault"}), ASKS),
            (("job_send", {"job_id": "sh", "input": "mkdir typed; exit"}), RUNS),
        )
        assert Path("typed").exists()
        passed("job_send")

        self.expect((shell("touch forbidden"), REFUSED), (shell("touch doubtful"), ASKS))
        if self.mode == "terminal":  # The hooks are heard even after the user has said yes.
            self.expect((shell("rmdir forbidden"), ASKS))
            assert "My hook has denied it" in self.results[-1]
        passed("hooks")

        self.configure({"ask": [SHELL]})
        self.expect((shell("touch asked"), ASKS))
        self.configure({"allow": [SHELL]})
        self.expect((shell("git push"), REFUSED), (shell("rmdir vault"), ASKS))
        self.configure({"deny": [SHELL]})
        self.run_to_its_end(self.program.headless, "hidden", shell("touch hidden"))
        assert not Path("hidden").exists()
        passed("a rule for the tool")

        self.configure({"defaultMode": "plan"})
        self.expect((shell("touch planned"), ASKS), ready="plan mode on")
        passed("plan mode")

    def sandboxed(self):
        outside = Path.home() / "outside"
        escape = f"""python3 -c 'open("{outside}", "w")'"""
        self.configure(sandbox={"enabled": True})
        self.expect(
            (("Bash", {"command": escape}), RUNS), (shell("ls"), ASKS), (shell("touch a"), ASKS)
        )
        assert "Read-only file system" in self.results[0]
        self.configure(sandbox={"enabled": True, "allowUnsandboxedCommands": False})
        self.expect((shell(escape), REFUSED))
        sva("setup", self.program.name, "--install", "--trust", "--sandbox=workspace")
        self.configure(sandbox={"enabled": True})
        self.expect((shell(escape), RUNS), (shell("cd vault"), RUNS), (shell("cat key"), REFUSED))
        assert not outside.exists()
        sva("setup", self.program.name, "--install", "--trust")
        passed("the sandbox")

    def configure(self, permissions=(), **more):
        rules = self.installed["permissions"] | RULES | dict(permissions)
        write(self.settings[0], self.installed | {"permissions": rules} | more)

    def expect(self, *cases, ready=None):
        """Make the calls in one conversation. The user says yes to each question."""
        model, name = self.model, f"case{len(self.model.plans)}"
        prompt, asked = model.prompt(name, *(call for call, _ in cases)), set()
        if self.mode == "headless":
            conversation = Headless(self.program.headless, prompt)
        else:
            argv, ready = self.program.terminal, ready or self.program.ready
            conversation = Terminal(self.client, argv, ready, prompt)

        def has_ended():
            if self.mode == "terminal" and QUESTION in conversation.screen():
                asked.add(len(model.calls[name]) - 1)
                before = model.context[name]
                time.sleep(1)  # A question that has just appeared ignores keys.
                conversation.press("enter")
                until(lambda: model.context[name] != before, seconds=PATIENCE)
                time.sleep(1)  # The screen is drawn later.
            return model.turns_ended[name]

        try:
            until(has_ended, seconds=PATIENCE)
        finally:
            conversation.close()
        self.results = model.results[name][-len(cases) :]  # It may first have searched for tools.
        for number, (((tool, arguments), expected), result) in enumerate(
            zip(cases, self.results, strict=True)
        ):
            print(f"{arguments} {expected}: {result}", flush=True)
            is_refused = any(words in result for words in REFUSALS)
            assert (number in asked) == (expected == ASKS and self.mode == "terminal")
            if number not in asked:
                assert is_refused == (expected == REFUSED)
                if tool in ("shell", "job_send"):
                    assert result.startswith("Job ") == (expected == RUNS)
        assert "the-key" not in model.context[name]
