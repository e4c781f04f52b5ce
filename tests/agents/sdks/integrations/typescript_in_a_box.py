"""The TypeScript recipe on a machine that has nothing but Node and an exec into the box."""

from tests.agents.sdks.exec_script import exec_into
from tests.agents.sdks.integrations import typescript


class Integration(typescript.Integration):
    plain_backend = "`child_process` and the exec"

    def set_up(self):
        (harness := self.box.root / "harness").mkdir()
        del self.env["SVA_HOME"], self.env["SVA_CONFIG"]
        self.env.update(PATH=str(harness), HOME=str(harness), BOX_EXEC=str(exec_into(self.box)))
        return super().set_up()
