"""A trial of a workflow engine. It has no model: it is given a command, and prints the result."""

import os
import shutil
import subprocess

from supervisord_agent_client.home import Home
from tests.agents.sdks.install import PROGRAMS, RECIPES, python
from tests.agents.sdks.trial import PATIENCE, Trial
from tests.harness import until


class WorkflowTrial(Trial):
    waits_for_the_command = True

    def prompt(self):
        return self.command

    def result(self):
        return self.log.read_text()

    def other_box(self, name, cloned=False):
        """The variables that lead to a new daemon. A clone has this box's `store_id`."""
        home = self.box.root / f"{name}-home"
        if cloned:
            self.box.stop_daemon()
            shutil.copytree(self.box.home, home, ignore=shutil.ignore_patterns("*.sock"))
            self.box.start_daemon()
        self.box.popen("daemon", "--home", home)
        until(Home(home).daemon_listens)
        return {"SVA_HOME": str(home)}

    def pytest(self, file, **variables):
        """Runs tests that need the engine's SDK, with the interpreter that has it."""
        options = ["--quiet", f"--config-file={os.devnull}", "--noconftest", "-pno:cacheprovider"]
        env = {"PYTHONPATH": str(RECIPES), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        ran = subprocess.run(
            [python(), "-m", "pytest", *options, "-pasyncio", PROGRAMS / file],
            cwd=self.box.work,
            env=self.env | env | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=PATIENCE,
        )
        assert ran.returncode == 0, ran.stdout
