"""Cursor, for which sva only prints a set-up."""

from ..setup.choices import NAME, Choices, SetupStep, merge_into
from . import Profile


class Cursor(Profile):
    name = "cursor"

    def printed_setup(self, choices: Choices) -> list[SetupStep]:
        command, *arguments = choices.server("other")
        server = {"type": "stdio", "command": command, "args": arguments}
        return [merge_into("~/.cursor/mcp.json", {"mcpServers": {NAME: server}}, tested=False)]
