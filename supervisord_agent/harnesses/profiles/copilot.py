"""Copilot CLI, for which sva only prints a set-up."""

from ..setup.choices import NAME, Choices, SetupStep, merge_into
from . import Profile


class Copilot(Profile):
    name = "copilot"

    def printed_setup(self, choices: Choices) -> list[SetupStep]:
        command, *arguments = choices.server("other")
        servers = {NAME: {"type": "local", "command": command, "args": arguments, "tools": ["*"]}}
        return [merge_into("~/.copilot/mcp-config.json", {"mcpServers": servers}, tested=False)]
