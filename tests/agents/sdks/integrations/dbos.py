from tests.agents.sdks.install import PROGRAMS, RECIPES, python
from tests.agents.sdks.workflow import WorkflowTrial


class Integration(WorkflowTrial):
    plain_backend = "a step on `subprocess`"

    def set_up(self):
        source = {"plain": PROGRAMS / "plain_dbos.py", "sva": RECIPES / "with_dbos.py"}
        return [python(), source[self.backend]]

    def owner(self, chat):
        return "dbos"

    def further_scenes(self):
        return [self.retries_forks_rewinds_and_cancels]

    def retries_forks_rewinds_and_cancels(self):
        self.pytest("dbos_keys.py")
