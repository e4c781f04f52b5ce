"""Without `--harness`: a plain MCP server, for programs as well as models."""

import os

from . import HookEvent, Profile, Waking, claude_code


class Bare(Profile):
    name = ""
    session = False
    text_only = False
    is_woken = None

    def waking(self, event: HookEvent, arguments: list[str]) -> Waking:
        """Claude Code is the only harness that was ever set up to run this hook."""
        waking = claude_code.ClaudeCode().waking(event, arguments)
        if event.session_id and "CLAUDE_CODE_ENTRYPOINT" in os.environ:
            return waking
        return Waking(blocks_harness=waking.blocks_harness)
