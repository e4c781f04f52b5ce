"""A trial of a workflow engine. It has no model: it is given a command, and prints the result."""

import os
import subprocess

from tests.agents.sdks.install import PROGRAMS, RECIPES, python
from tests.agents.sdks.trial import PATIENCE, Trial


class WorkflowTrial(Trial):
    waits_for_the_command = True

    def prompt(self):
        return self.command

    def result(self):
        return self.log.read_text()

    def pytest(self, file):
        """Runs tests that need the engine's SDK, with the interpreter that has it."""
        options = ["--quiet", f"--config-file={os.devnull}", "--noconftest", "-pno:cacheprovider"]
        env = {"PYTHONPATH": str(RECIPES), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        ran = subprocess.run(
            [python(), "-m", "pytest", *options, "-pasyncio", PROGRAMS / file],
            cwd=self.box.work,
            env=self.env | env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=PATIENCE,
        )
        assert ran.returncode == 0, ran.stdout
