"""docs/recipes/with_claude_agent_sdk.py with Claude Code's own Bash tool in place of sva."""

import asyncio
import sys
import uuid

from claude_agent_sdk import ClaudeAgentOptions, get_session_info, query

MODEL, CHAT, *PROMPT = sys.argv[1:]
SESSION = str(uuid.uuid5(uuid.NAMESPACE_OID, CHAT))


async def main():
    options = ClaudeAgentOptions(
        model=MODEL,
        tools=["Bash"],
        allowed_tools=["Bash"],
        setting_sources=[],
        # A kill can leave a session that has no messages yet, whose id cannot be used again.
        session_id=SESSION if PROMPT else None,
        resume=SESSION if get_session_info(SESSION) else None,
    )
    async for message in query(prompt=" ".join(PROMPT) or "Go on.", options=options):
        print(message)


asyncio.run(main())
