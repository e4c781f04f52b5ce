from tests.agents.sdks.install import PROGRAMS, RECIPES, python
from tests.agents.sdks.mcp_recipe import McpRecipe

PACKAGES = ["claude-agent-sdk==0.2.205", "mcp==2.4.1"]


class Integration(McpRecipe):
    plain_backend = "its `Bash` tool"

    def set_up(self):
        source = {
            "plain": PROGRAMS / "plain_claude_agent_sdk.py",
            "sva": RECIPES / "with_claude_agent_sdk.py",
        }
        return [python(PACKAGES), source[self.backend], "scripted"]
