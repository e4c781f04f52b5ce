"""Installing sva, and being woken when the tools' jobs end."""

import os
import time
from contextlib import chdir
from pathlib import Path

from tests.harness import until

from ..model import ASKED_TO_CALL
from ..programs import PROGRAMS, write
from ..stage import PATIENCE, Stage, gated, open_gate, passed, sva

STAGGERED = 12
# Longer than the harnesses' default limits on a hook and on a tool call.
LONG_JOB_SECONDS = 70


def shell_at_a_gate(name):
    return "shell", {"command": gated(name)}


class Trial(Stage):
    harnesses = tuple(PROGRAMS)
    checks = (
        *("install", "a long job", "12 staggered jobs", "two conversations", "a service"),
        *("typing while a job runs", "uninstall"),
    )

    def run(self):
        write("~/.config/supervisord-agent/config.toml", "shell_wait = 0.5\n")
        sva("setup", self.program.name, "--install")
        if self.mode == "headless":
            self.is_refused_without_trust()
        sva("setup", self.program.name, "--install", "--trust")
        assert self.keeps_only_other_settings()
        assert f"ok    {self.program.name}" in sva("doctor")
        passed("install")
        self.work()
        sva("setup", self.program.name, "--uninstall")
        assert self.keeps_only_other_settings()
        self.run_to_its_end(self.program.headless, "after", ("job_list", {}))
        assert self.model.calls["after"] == []
        passed("uninstall")

    def keeps_only_other_settings(self):
        texts = [path.read_text() for path in self.settings]
        return "KEEP_ME" in texts[0] and not any("/gone" in text for text in texts)

    def is_refused_without_trust(self):
        if self.program.name == "opencode":  # By default, it asks about no command.
            write("opencode.json", {"permission": {"bash": "ask"}})
        needs_approval = "shell", {"command": "touch ran; rm -f other"}
        self.run_to_its_end(self.program.headless, "untrusted", needs_approval)
        Path("opencode.json").unlink(missing_ok=True)
        assert not Path("ran").exists()
        if self.model.calls["untrusted"] != ["shell"]:  # Gemini does not offer it.
            assert "job_list" in self.model.context["untrusted"]

    def end_job(self, name, plan):
        """Only once the model has heard, and has ended that turn too, does the next job end."""
        turns = self.model.turns_ended[plan]
        open_gate(name)
        until(lambda: f"verdict-{name}-42" in self.model.context[plan], seconds=PATIENCE)
        until(lambda: self.model.turns_ended[plan] > turns, seconds=PATIENCE)

    def work(self):
        model, steps = self.model, [f"step{number}" for number in range(STAGGERED)]
        service = "shell", {"command": "tail -f /dev/null", "service": True, "name": "web"}
        # Codex's sandbox lets it write only to its own directory.
        theirs = "shell", {"command": gated("theirs").replace("~/project/runs", "runs")}
        os.mkdir("elsewhere")
        with chdir("elsewhere"):
            self.converse("other", theirs)
        main = self.converse("main", service, shell_at_a_gate("long"), *map(shell_at_a_gate, steps))
        began = time.monotonic()
        for step in steps:
            self.end_job(step, "main")
        passed("12 staggered jobs")

        self.end_job("theirs", "other")
        time.sleep(max(0, began + LONG_JOB_SECONDS - time.monotonic()))
        assert main.is_open()
        self.end_job("long", "main")
        heard = model.context["main"]
        assert [heard.count(f"verdict-{each}-42") for each in ["long", *steps]] == [1] * 13
        assert model.calls["main"].count("job_wait") == heard.count(ASKED_TO_CALL)
        assert sorted(Path("runs").read_text().split()) == sorted(["long", *steps])
        assert Path("elsewhere/runs").read_text() == "theirs\n"
        passed("a long job")

        assert "verdict-theirs-42" not in heard
        assert "verdict-step" not in model.context["other"]
        jobs = self.jobs()
        owners = {job.owner for job in jobs}
        places = {job.owner: Path(job.cwd).name for job in jobs if "verdict" in str(job.command)}
        assert sorted(places.get(each) for each in owners) == ["elsewhere", "project"]
        until(lambda: not any(self.client.for_owner(each).inbox() for each in owners))
        passed("two conversations")

        if self.mode == "headless":
            assert main.process.wait(PATIENCE) == 0
            self.run_to_its_end(self.program.resume, "again", ("job_list", {}))
        else:
            main.enter(model.prompt("again", ("job_list", {})))
            until(lambda: model.turns_ended["again"], seconds=PATIENCE)
        assert "Unfinished jobs (1)" in model.context["again"]
        passed("a service")

        if self.mode == "terminal":
            main.enter(model.prompt("slow", shell_at_a_gate("slow")))
            until(lambda: model.turns_ended["slow"], seconds=PATIENCE)
            if self.program.blocks_typing:
                main.shows("Executing Hook")
                main.press("esc")
                main.shows("Request cancelled")
            main.enter(model.prompt("meanwhile"))
            until(lambda: model.turns_ended["meanwhile"], seconds=PATIENCE)
            self.end_job("slow", "meanwhile")
            passed("typing while a job runs", "after Esc" if self.program.blocks_typing else "yes")
