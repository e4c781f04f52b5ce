import json

from tests.agents.sdks.install import CLONE, PROGRAMS, python
from tests.agents.sdks.trial import Trial
from tests.agents.streaming_model import Call


class Integration(Trial):
    plain_backend = "the SDK's `BashSession`"
    api = "anthropic"

    def set_up(self):
        program = {
            "plain": [PROGRAMS / "plain_example_loop.py"],
            "sva": [CLONE / "docs/example_loop.py", "--shell=native"],
        }
        return [python(), *program[self.backend], self.api, "scripted"]

    def call(self, request):
        assert request["tools"][0]["type"] == "bash_20250124"
        return Call({"name": "bash"}, {"command": self.command})

    def owner(self, chat):
        saved = json.loads((self.box.work / chat).read_text())
        return saved["id"] if self.backend == "sva" else chat
