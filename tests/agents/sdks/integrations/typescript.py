from tests.agents.sdks.install import PROGRAMS, RECIPES, typescript
from tests.agents.sdks.mcp_recipe import McpRecipe


class Integration(McpRecipe):
    plain_backend = "`child_process`"

    def set_up(self):
        source = {"plain": PROGRAMS / "plain_loop.mts", "sva": RECIPES / "mcp_loop.mts"}
        return [*typescript(source[self.backend]), "scripted"]
