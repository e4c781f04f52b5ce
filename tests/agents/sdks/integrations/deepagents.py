import subprocess
import sys
from typing import ClassVar
from xml.etree import ElementTree

from tests.agents.sdks.install import PROGRAMS, python
from tests.agents.sdks.trial import VERDICT, Trial
from tests.agents.streaming_model import Call

ERRAND = "Run the suite for me."


class Integration(Trial):
    plain_backend = "`LocalShellBackend`"
    waits_for_the_command = True
    backends: ClassVar = {"plain": "local", "sva": "sva"}
    delegates = False

    def set_up(self):
        return [python(), PROGRAMS / "deepagents_agent.py", self.backends[self.backend]]

    def call(self, request):
        if self.delegates and ERRAND not in str(request["messages"][0]):
            errand = {"description": ERRAND, "subagent_type": "general-purpose"}
            return Call({"name": "task"}, errand)
        return Call({"name": "execute"}, {"command": self.command})

    def reply(self, request):
        """It quotes the result, because a subagent's last reply is all that its parent gets."""
        return self.heard[-1] if VERDICT in self.heard[-1] else super().reply(request)

    def further_scenes(self):
        return [self.killed_in_a_subagent, self.passes_the_sandbox_tests_that_subprocess_passes]

    def killed_in_a_subagent(self):
        self.delegates = True
        self.kill_in_the_command("errand").open()
        with self.running("errand"):
            self.check_one_run("errand")

    def passes_the_sandbox_tests_that_subprocess_passes(self):
        plain, ours = map(self.sandbox_tests_passed_by, ("provider", self.backends["sva"]))
        assert plain
        assert plain <= ours, plain - ours
        assert self.box.client("suite").inbox() == []

    def sandbox_tests_passed_by(self, backend):
        report = self.box.root / f"{backend}.xml"
        pytest = [python(), "-m", "pytest", "--config-file=/dev/null", "--noconftest"]
        options = ["--asyncio-mode=auto", "-pno:cacheprovider", f"--junit-xml={report}"]
        subprocess.run(
            [*pytest, *options, PROGRAMS / "deepagents_suite.py"],
            cwd=self.box.work,
            env=self.env | {"BACKEND": backend},
            capture_output=True,
        )
        cases = ElementTree.parse(report).findall(".//testcase")
        passed = {case.get("name") for case in cases if len(case) == 0}
        print(f"    {backend} passes {len(passed)} of {len(cases)}", file=sys.stderr)
        return passed
