from tests.agents.sdks.install import PROGRAMS, RECIPES, python
from tests.agents.sdks.mcp_recipe import McpRecipe

PACKAGES = ["pydantic-ai-slim[mcp,anthropic]==2.82.0", "mcp==2.4.1"]


class Integration(McpRecipe):
    plain_backend = "a tool on `subprocess`"
    repeats = True

    def set_up(self):
        source = {
            "plain": PROGRAMS / "plain_pydantic_ai.py",
            "sva": RECIPES / "with_pydantic_ai.py",
        }
        return [python(PACKAGES), source[self.backend], "anthropic:scripted"]
