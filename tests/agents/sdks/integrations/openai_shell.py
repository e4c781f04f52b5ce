from uuid import uuid4

from tests.agents.sdks.integrations import anthropic_bash


def shell_call(request, command):
    assert request["tools"][0]["type"] == "shell"
    id = uuid4().hex
    call = {"type": "shell_call", "id": f"sh_{id}", "call_id": id, "status": "completed"}
    return [call | {"action": {"commands": [command], "max_output_length": 4096}}]


class Integration(anthropic_bash.Integration):
    plain_backend = "`subprocess`"
    api = "openai-responses"

    def call(self, request):
        return shell_call(request, self.command)
