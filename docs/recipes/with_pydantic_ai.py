"""pydantic-ai, with sva as its shell. See ../adapter.md.

pip install 'pydantic-ai-slim[mcp,anthropic]'
python with_pydantic_ai.py anthropic:MODEL CHAT [PROMPT]
"""

import asyncio
import subprocess
import sys
from pathlib import Path

from fastmcp.client.transports import StdioTransport
from pydantic_ai import Agent, ModelMessagesTypeAdapter, ModelRequest
from pydantic_ai.mcp import MCPToolset

MODEL, CHAT, *PROMPT = sys.argv[1:]
FILE = Path(f"{CHAT}.json")
history = ModelMessagesTypeAdapter.validate_json(FILE.read_bytes()) if FILE.exists() else []


def save(messages):
    history[:] = messages
    FILE.with_suffix(".new").write_bytes(ModelMessagesTypeAdapter.dump_json(history))
    FILE.with_suffix(".new").replace(FILE)


async def call_with_key(context, call_tool, name, arguments):
    key = f"{history[-1].timestamp.isoformat()}/{context.tool_call_id}"  # Of the saved reply.
    return await call_tool(name, arguments, metadata={"sva/key": key})


async def run(agent, prompt=None):
    """Without a prompt, it first repeats the calls that have no result, with the same keys."""
    if prompt:
        save([*history, ModelRequest.user_text_prompt(prompt)])
    async with agent.iter(message_history=list(history)) as steps:
        async for step in steps:
            if Agent.is_call_tools_node(step):  # Save each reply before its calls run.
                save(steps.all_messages())
    print(steps.result.output)


def wait_for_news():
    hook = subprocess.run(["sva", "hook", "--owner", CHAT], input=b"", capture_output=True)
    if hook.returncode not in (0, 2):
        sys.exit(hook.stderr.decode())
    return hook.stderr.decode() if hook.returncode == 2 else None  # None: no job is left.


async def main():
    sva = MCPToolset(
        StdioTransport("sva", ["mcp", "--owner", CHAT], keep_alive=False),
        process_tool_call=call_with_key,
        include_instructions=True,
        tool_error_behavior="failed",  # By default, a second refusal in a row ends the run.
        init_timeout=70,
        read_timeout=70,
    )
    async with Agent(MODEL, toolsets=[sva]) as agent:
        if history and (history[-1].kind == "request" or history[-1].tool_calls):
            await run(agent)
        for prompt in PROMPT:
            await run(agent, prompt)
        while news := await asyncio.to_thread(wait_for_news):
            await run(agent, news)


asyncio.run(main())
