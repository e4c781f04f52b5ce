"""pydantic-ai, with sva as its shell. See ../adapter.md.

pip install 'pydantic-ai-slim[mcp,anthropic]'
python with_pydantic_ai.py anthropic:MODEL CHAT [PROMPT]
"""

import asyncio
import json
import sys
from pathlib import Path
from subprocess import PIPE, Popen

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


def save_news():
    """Waits for news of a job. Returns false if no job is left."""
    command = ["sva", "hook", "--attached", "--owner", CHAT]
    with Popen(command, stdin=PIPE, stdout=PIPE, bufsize=0) as hook:
        if news := hook.stdout.readline():
            save([*history, ModelRequest.user_text_prompt(json.loads(news))])
            hook.stdin.write(b"saved\n")  # Without this, the next hook would tell the same news.
        if hook.wait() not in (0, 2):
            sys.exit(hook.returncode)
    return bool(news)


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
        while await asyncio.to_thread(save_news):
            await run(agent)


asyncio.run(main())
