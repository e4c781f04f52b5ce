"""The further scenes of a recipe that uses `sva mcp` and `sva hook`."""

from contextlib import suppress

import psutil

from tests.agents.sdks.trial import PROMPT, VERDICT, Trial
from tests.harness import our_processes, until


def hook_is_running():
    for process in our_processes():
        with suppress(psutil.Error):
            if "hook" in process.cmdline():
                return True
    return False


class McpRecipe(Trial):
    repeats = False
    """Whether it repeats an unanswered call after a crash, where the others pick it up."""

    def further_scenes(self):
        return [
            self.a_job_that_outlasts_the_turn,
            self.a_kill_in_a_call_and_another_while_idle,
            self.a_call_whose_result_is_lost_again_and_again,
        ]

    def a_job_that_outlasts_the_turn(self):
        """The call takes all of `shell_wait`, which is over the 5 s that some clients allow."""
        gate = self.hold_command("slow")
        with self.running("slow", PROMPT):
            self.until(hook_is_running)
            assert len(self.heard) == 2
            assert "STILL RUNNING" in self.heard[-1]
            gate.open()
            assert self.finish().count(VERDICT) == 1
            self.check_one_run("slow")

    def a_kill_in_a_call_and_another_while_idle(self):
        gate = self.kill_in_the_command("twice")
        with self.running("twice"):
            self.until(hook_is_running)
            (said,) = self.heard
            assert PROMPT in said
            assert "STILL RUNNING" in said
        until(lambda: not hook_is_running())  # One that stayed would take the next one's news.
        gate.open()
        with self.running("twice"):
            assert self.finish().count(VERDICT) == 1
            self.check_one_run("twice")

    def a_call_whose_result_is_lost_again_and_again(self):
        """Its job has ended and was acknowledged, so only the key prevents a second run."""
        gate, file = self.kill_in_the_command("lost"), self.box.work / "lost.json"
        unanswered = file.read_text()
        gate.open()
        sva = self.box.client("lost")
        sva.ack([sva.wait(sva.list()[0].id).id])
        for _ in range(2):
            file.write_text(unanswered)
            with self.running("lost"):
                self.check_one_run("lost")

        # Another owner never used that key, as if the kill had come just before the call.
        file.with_stem("unsent").write_text(unanswered)
        with self.running("unsent"):
            assert (VERDICT if self.repeats else "never started") in self.finish()
        assert len(self.box.client("unsent").list()) == (1 if self.repeats else 0)
