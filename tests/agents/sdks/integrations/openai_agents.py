from tests.agents.sdks.install import PROGRAMS, python
from tests.agents.sdks.integrations.openai_shell import shell_call
from tests.agents.sdks.trial import Trial


class Integration(Trial):
    plain_backend = "an executor on `subprocess`"
    waits_for_the_command = True

    def set_up(self):
        return [python(), PROGRAMS / "openai_agents_session.py", self.backend]

    def call(self, request):
        return shell_call(request, self.command)
