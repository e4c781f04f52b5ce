import re

from tests.agents.sdks.install import PROGRAMS, RECIPES, python
from tests.agents.sdks.trial import PATIENCE
from tests.agents.sdks.workflow import WorkflowTrial
from tests.harness import until

REWIND = """
from with_dbos import DBOS
DBOS(config={{"name": "recipe"}})
DBOS.launch()
print({}.get_result())
DBOS.destroy()
"""


class Integration(WorkflowTrial):
    plain_backend = "a step on `subprocess`"

    def set_up(self):
        source = {"plain": PROGRAMS / "plain_dbos.py", "sva": RECIPES / "with_dbos.py"}
        return [python(), source[self.backend]]

    def owner(self, chat):
        return "dbos"

    def further_scenes(self):
        return [self.a_recovery_on_another_box, self.retries_forks_rewinds_and_cancels]

    def a_recovery_on_another_box(self):
        """It fails there, and the call that its error gives gets the first run's result."""
        for chat, cloned in ("stranger", False), ("clone", True):
            env = self.other_box(chat, cloned)
            self.kill_in_the_command(chat).open()
            with self.running(chat, env=env):
                until(self.has_exited, PATIENCE)
                assert len(self.runs(chat)) == 1
                advice = re.search(rf"DBOS.rewind_workflow\('{chat}', .*?\)", self.result())
                assert advice
            self.box.restart_daemon()
            recipe, self.argv = self.argv, [python(), "-c", REWIND.format(advice[0])]
            with self.running(env={"PYTHONPATH": str(RECIPES)}):
                self.check_one_run(chat)
            self.argv = recipe

    def retries_forks_rewinds_and_cancels(self):
        self.pytest("dbos_keys.py")
