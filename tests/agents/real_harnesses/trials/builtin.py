"""What a harness's own shell gains under sva, and that the user's rules still hold there."""

import os
import shutil
import subprocess
import sys
import time
import venv
from pathlib import Path

import psutil

from tests.harness import until

from ..programs import change, write
from ..stage import PATIENCE, Stage, Terminal, gated, open_gate, passed, sva

# 450 KB, with the cause in the middle.
FAILING_BUILD = """
seq -f 'cc -c src/unit%g.c' 11000; echo "src/x.c:12: error: 'total' undeclared"
seq -f 'cc -c lib/unit%g.c' 11000; echo 'make: *** [all] Error 1'; exit 2
"""
WHOSE = "grep -q sva-keeper /proc/$PPID/comm && echo a job || echo no job"


class Trial(Stage):
    harnesses = ("claude-code", "opencode")
    checks = (
        *(
            "a job",
            "450 KB log",
            "deny, ask, allow",
            "in parallel",
            "a secret",
            "one wake-up",
            "time limit",
        ),
        *("Esc", "subagent", "kill -9", "closed terminal", "sandbox", "--beside", "sva removed"),
    )

    def run(self):
        self.is_claude = self.program.name == "claude-code"
        self.own = self.program.own_call
        self.program.allow_own_shell(deny="touch", ask="mkdir")
        os.environ["OPENCODE_EXPERIMENTAL_BASH_DEFAULT_TIMEOUT_MS"] = "20000"
        sva("setup", self.program.name, "--install")
        self.is_a_job()
        self.rules_hold()
        self.keeps_a_secret()
        self.wakes_once()
        self.stops_at_its_limit()
        if self.mode == "terminal":
            self.stops_at_esc()
        if self.mode == "terminal" and self.is_claude:
            self.wakes_once_after("/clear")
            self.wakes_once_after("/background")
        self.subagent_has_its_own()
        run = self.begin("killed", self.own(gated("killed")))
        self.survives("killed", run, self.harness_of)
        passed("kill -9")
        if self.mode == "terminal":
            self.survives_a_closed_terminal()
            passed("closed terminal")
        if self.is_claude:
            self.sandbox_confines()
        self.stays_beside()
        self.works_once_removed()

    def results(self, name, *calls):
        self.converse(name, *calls).close()
        return self.model.results[name]

    def job_of(self, text):
        (job,) = until(lambda: [job for job in self.jobs() if text in job.command], PATIENCE)
        return job

    def await_run(self, name):
        until(lambda: name in Path("runs").read_text().split(), seconds=PATIENCE)

    def is_a_job(self):
        Path("runs").touch()
        write("build.sh", FAILING_BUILD)
        said, log = self.results("first", self.own("echo $SVA_JOB_ID"), self.own("sh build.sh"))
        job = self.job_of("echo $SVA_JOB_ID")
        assert said.strip() == job.id
        assert job.key.partition("/")[0] in self.model.context["first"]
        assert not self.client.for_owner(job.owner).inbox()
        passed("a job")
        assert self.job_of("build.sh").output_bytes > 450_000
        assert "'total' undeclared" in log
        assert "Error 1" in log
        assert "exit code 2" in log
        passed("450 KB log", f"cause in {len(log):,} characters")

        os.mkfifo("meeting")
        pair = [self.own("cat meeting"), self.own("head -1 build.sh meeting")]
        run = self.begin("pair", pair)
        until(lambda: self.job_of("cat meeting") and self.job_of("head -1"), seconds=PATIENCE)
        for text in ("cat meeting", "head -1"):
            job = self.job_of(text)
            assert text in " ".join(psutil.Process(job.pid).cmdline())
            self.client.cancel(job.id)
        until(lambda: self.model.turns_ended["pair"], seconds=PATIENCE)
        assert all("ended as cancelled" in each for each in self.model.results["pair"])
        run.close()
        passed("in parallel")

    def rules_hold(self):
        before = len(self.jobs())
        self.results("denied", self.own("touch one"), self.own("echo hi && touch two"))
        run = self.begin("asked", self.own("mkdir three"))
        if self.mode == "terminal":
            run.shows(self.program.asks)
            assert len(self.jobs()) == before
            time.sleep(1)  # Claude Code ignores a key that comes too soon to be meant.
            run.press("enter")
            assert self.client.wait(self.job_of("mkdir three").id).ok
        else:
            run.process.wait(PATIENCE)
            assert len(self.jobs()) == before
        run.close()
        assert [each for each in ("one", "two", "three") if Path(each).exists()] == (
            ["three"] if self.mode == "terminal" else []
        )
        passed("deny, ask, allow")

    def keeps_a_secret(self):
        """The model must not write back what it was shown."""
        write(".env", real := "PAY_TOKEN=x7Kq2mVb9LpTz4Rw8NcY3dHs6JfA1uEo\n")
        rewrite = self.program.write_call(
            os.path.abspath("new.env"), "PAY_TOKEN=[masked $PAY_TOKEN]"
        )
        shown, refusal = self.results("secret", self.own("cat .env"), rewrite)
        assert shown.strip() == "PAY_TOKEN=[masked $PAY_TOKEN]"
        assert "stands for a secret" in refusal
        # It may have seen the mask anywhere else, as in a notification or before a resume.
        assert "stands for a secret" in self.results("rewrite", rewrite)[0]
        assert (Path(".env").read_text(), Path("new.env").exists()) == (real, False)
        passed("a secret")

    def wakes_once(self):
        """Claude Code has a background of its own. OpenCode would have killed the command."""
        background = {"run_in_background": True} if self.is_claude else {}
        run = self.converse("slow", self.own(gated("slow"), **background))
        assert self.job_of("gate-slow").state == "running"
        assert subprocess.run([sys.executable, "-m", "supervisord_agent", "idle"]).returncode == 1
        open_gate("slow")
        until(lambda: self.model.turns_ended["slow"] > 1, seconds=PATIENCE)
        owner = self.client.for_owner(self.job_of("gate-slow").owner)
        until(lambda: not owner.inbox())
        if self.mode == "terminal":
            run.enter(self.model.prompt("later"))
            until(lambda: self.model.turns_ended["later"], seconds=PATIENCE)
        else:
            run.process.wait(PATIENCE)
        run.close()
        assert self.model.turns_ended["slow"] == 2
        heard = self.model.context["later"] or self.model.context["slow"]
        assert heard.count("verdict-slow-42") == 1
        passed("one wake-up")

    def wakes_once_after(self, command):
        name = command.strip("/")
        run = self.converse(name, self.own(gated(name), run_in_background=True))
        run.enter(command)
        if name == "clear":
            run.enter(self.model.prompt(plan := "cleared"))
            until(lambda: self.model.turns_ended[plan], seconds=PATIENCE)
        else:
            plan = name
            until(lambda: not run.is_open(), seconds=PATIENCE)
            time.sleep(5)  # The new process shows nothing when it is ready.
        turns = self.model.turns_ended[plan]
        open_gate(name)
        until(lambda: f"verdict-{name}-42" in self.model.context[plan], seconds=PATIENCE)
        time.sleep(10)  # A second wake-up would have come by now.
        assert self.model.context[plan].count(f"verdict-{name}-42") == 1
        assert self.model.turns_ended[plan] == turns + 1
        run.close()

    def stops_at_its_limit(self):
        background = {"run_in_background": True} if self.is_claude else {}
        if self.is_claude and self.mode == "terminal":
            # There, a time limit only moves a command to the background.
            run = self.converse("limit", self.own(gated("limit"), timeout=3000))
            assert "moved to the background" in self.model.results["limit"][0]
            assert self.job_of("gate-limit").state == "running"
            self.client.cancel(self.job_of("gate-limit").id)
        else:
            run = self.converse("limit", self.own(gated("limit"), timeout=3000, **background))
            job = self.client.wait(self.job_of("gate-limit").id, PATIENCE)
            assert job.state in ("cancelled", "timed_out")
            assert job.duration < 10
        run.close()
        passed("time limit")

    def stops_at_esc(self):
        run = self.begin("esc", self.own(gated("esc")))
        self.await_run("esc")
        self.program.interrupt(run)
        job = self.client.wait(self.job_of("gate-esc").id, 10)
        assert job.state == "cancelled"
        run.enter(self.model.prompt("onward", self.own("echo onward")))
        until(lambda: self.model.turns_ended["onward"], seconds=PATIENCE)
        assert job.id not in self.model.context["onward"]
        assert not self.client.for_owner(job.owner).inbox()
        run.close()
        passed("Esc")

    def subagent_has_its_own(self):
        calls = [self.own("cd /usr; echo from-the-child")]
        if self.is_claude:
            # One result comes in the middle of its turn, and one after the end.
            for name, seconds in ("early", 0), ("late", 4):
                later = f"sleep {seconds}; echo {name}-$((6*7))"
                calls += [self.own(later, run_in_background=True), self.own("sleep 1; true")]
        errand = self.model.delegate("child", *calls)
        run = self.converse("parent", self.program.subagent(errand), self.own("pwd # parent"))
        child, parent = self.job_of("from-the-child"), self.job_of("# parent")
        assert child.owner != parent.owner
        assert self.model.results["parent"][-1].strip() == os.getcwd()
        until(lambda: self.model.results["child"], seconds=PATIENCE)
        assert self.model.results["child"][0].startswith("from-the-child")
        if self.is_claude:
            until(lambda: "late-42" in self.model.context["child"], seconds=PATIENCE)
            heard = self.model.context["child"]
            assert (heard.count("early-42"), heard.count("late-42")) == (1, 1)
        run.close()
        passed("subagent")

    def harness_of(self, run):
        """npm's launcher may stand in front of it."""
        family = [psutil.Process(run.pid), *psutil.Process(run.pid).children(recursive=True)]
        return next(each for each in family if each.name().startswith(self.program.terminal[0]))

    def survives_a_closed_terminal(self):
        """`script` holds the other end of the harness's terminal, as sshd would."""
        argv = ["script", "-qfc", f"bash -ic '{self.program.terminal[0]}; exit'", "/dev/null"]
        prompt = self.model.prompt("hungup", self.own(gated("hungup")))
        run = Terminal(self.client, argv, self.program.ready, prompt)
        self.stack.callback(run.close)
        self.survives("hungup", run, lambda run: psutil.Process(run.pid))

    def survives(self, name, run, victim_of):
        self.await_run(name)
        harness = self.harness_of(run)
        victim_of(run).kill()
        until(lambda: not harness.is_running() or harness.status() == "zombie", seconds=PATIENCE)
        open_gate(name)
        job = self.client.wait(self.job_of(f"gate-{name}").id, PATIENCE)
        assert (job.state, job.exit_code) == ("failed", 3)
        run = self.converse(resumed := f"{name}_resumed", resume=True)
        # The model must hear before its first move, or it would run the command again.
        assert f"{job.id} failed with exit code 3" in self.model.first_context[resumed]
        until(lambda: f"verdict-{name}-42" in self.model.context[resumed], seconds=PATIENCE)
        run.close()
        assert Path("runs").read_text().split().count(name) == 1

    def sandbox_confines(self):
        change(
            "~/.claude/settings.json", sandbox={"enabled": True, "enableWeakerNestedSandbox": True}
        )
        before = len(self.jobs())
        self.results("confined", self.own("echo x >inside; echo x >~/outside"))
        assert Path("inside").exists()
        assert not Path("~/outside").expanduser().exists()
        assert len(self.jobs()) == before
        assert "Its sandbox is on" in sva("doctor")
        change("~/.claude/settings.json", sandbox={"enabled": False})
        passed("sandbox")

    def stays_beside(self):
        sva("setup", self.program.name, "--install", "--beside")
        said, *_, listed = self.results("beside", self.own(WHOSE), ("job_list", {}))
        assert said.strip() == "no job"
        assert "no jobs" in listed
        passed("--beside")

    def works_once_removed(self):
        """The plugin stays, as after `uv tool uninstall`, and this conversation is in mid-turn."""
        folder = Path("~/its-python").expanduser()
        venv.create(folder, symlinks=True)
        (packages,) = folder.glob("lib/*/site-packages")
        (packages / "sva.pth").write_text("\n".join(filter(os.path.isdir, sys.path)))
        setup = ["-m", "supervisord_agent", "setup", self.program.name, "--install"]
        subprocess.run([folder / "bin/python", *setup], check=True)
        say = self.own(WHOSE)
        first, _, last = self.results("removing", say, self.own(f"rm -r {folder}"), say)
        assert first.strip() == "a job"
        assert last.strip() == "no job"
        assert [each.strip() for each in self.results("removed", say)] == ["no job"]
        shutil.rmtree(Path("~/.local/share/supervisord-agent").expanduser())
        assert [each.strip() for each in self.results("deleted", say)] == ["no job"]
        passed("sva removed")
