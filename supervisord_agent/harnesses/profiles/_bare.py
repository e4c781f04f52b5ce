"""Without `--harness`: a plain MCP server, for programs as well as models."""

import os

from msgspec.structs import replace

from . import HookEvent, Profile, Waking, claude_code


class Bare(Profile):
    name = ""
    session = False
    text_only = False
    is_woken = None

    def waking(self, event: HookEvent, arguments: list[str]) -> Waking:
        """A hook without `--harness` is taken to be Claude Code's."""
        # Here a subagent shares its parent's jobs.
        waking = claude_code.ClaudeCode().waking(replace(event, agent_id=None), arguments)
        if event.session_id and "CLAUDE_CODE_ENTRYPOINT" in os.environ:
            return waking
        return Waking(blocks_harness=waking.blocks_harness)
