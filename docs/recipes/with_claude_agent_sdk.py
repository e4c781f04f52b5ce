"""The Claude Agent SDK, with sva as its shell. See ../adapter.md.

pip install claude-agent-sdk 'mcp>=2'
python with_claude_agent_sdk.py MODEL CHAT [PROMPT]
"""

import asyncio
import json
import sys
import uuid
from pathlib import Path
from subprocess import PIPE, Popen

from claude_agent_sdk import ClaudeAgentOptions, ClaudeSDKClient, ResultMessage, get_session_info
from mcp import Client, StdioServerParameters
from mcp.server import Server

MODEL, CHAT, *PROMPT = sys.argv[1:]
FILE = Path(f"{CHAT}.json")
state = json.loads(FILE.read_text()) if FILE.exists() else {"first": PROMPT, "calls": {}}
calls = state["calls"]  # The shell calls of the turn in progress, by key.
notices = state.setdefault("notices", [])  # The news that began that turn.
sva = Client(StdioServerParameters(command="sva", args=["mcp", "--owner", CHAT]))


def save():
    FILE.with_suffix(".new").write_text(json.dumps(state))
    FILE.with_suffix(".new").replace(FILE)


async def list_tools(context, request):
    return await sva.list_tools()


async def call_with_key(context, call):
    """The SDK cannot set `_meta`, so its calls pass through this process on their way to sva."""
    key = call.meta["claudecode/toolUseId"]
    if call.name == "shell":
        calls[key] = call.arguments
        save()
    return await sva.call_tool(call.name, call.arguments, meta={"sva/key": key})


async def recover(key):
    result = await sva.call_tool("shell", meta={"sva/pickUp": key})
    return f"Before a restart, you called shell with {calls[key]}. {result.content[0].text}"


def save_news():
    """Waits for news of a job. Returns false if no job is left."""
    command = ["sva", "hook", "--attached", "--owner", CHAT]
    with Popen(command, stdin=PIPE, stdout=PIPE, bufsize=0) as hook:
        if news := hook.stdout.readline():
            notices.append(json.loads(news))
            save()
            hook.stdin.write(b"saved\n")  # Without this, the next hook would tell the same news.
        if hook.wait() not in (0, 2):
            sys.exit(hook.returncode)
    return bool(news)


async def main():
    relay = Server("sva", on_list_tools=list_tools, on_call_tool=call_with_key)
    resumes = "session" in state and get_session_info(state["session"])
    earlier = []
    if not resumes:  # Claude Code saves late, so it may have lost the first prompt.
        earlier = state["first"] if "session" in state else []
        state["session"] = str(uuid.uuid4())
        save()
    options = ClaudeAgentOptions(
        model=MODEL,
        tools=[],  # No built-in tools. Name those that you want, but not Bash.
        mcp_servers={"sva": {"type": "sdk", "name": "sva", "instance": relay}},
        allowed_tools=["mcp__sva"],
        setting_sources=[],  # Or a user's own `sva setup` would add a second server and hooks.
        **{"resume" if resumes else "session_id": state["session"]},
    )
    async with sva:
        options.system_prompt = sva.instructions
        prompt = "\n\n".join(earlier + notices + [await recover(key) for key in calls] + PROMPT)
        async with ClaudeSDKClient(options) as claude:
            while prompt or await asyncio.to_thread(save_news):
                await claude.query(prompt or notices[-1])
                async for message in claude.receive_response():
                    if isinstance(message, ResultMessage):
                        print(message.result)
                prompt = None
                calls.clear()
                notices.clear()
                save()


asyncio.run(main())
