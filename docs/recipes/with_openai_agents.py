"""openai-agents, with sva as its shell. See ../adapter.md.

pip install openai-agents
python with_openai_agents.py MODEL CHAT [PROMPT]
"""

import asyncio
import json
import subprocess
import sys
from itertools import takewhile
from pathlib import Path

from agents import Agent, RunHooks, Runner
from agents.mcp import MCPServerStdio

MODEL, CHAT, *PROMPT = sys.argv[1:]
FILE = Path(f"{CHAT}.json")
items = json.loads(FILE.read_text()) if FILE.exists() else []


def save(conversation):
    items[:] = conversation
    FILE.with_suffix(".new").write_text(json.dumps(items))
    FILE.with_suffix(".new").replace(FILE)


class SaveEachStep(RunHooks):
    async def on_llm_start(self, context, agent, system_prompt, input_items):
        save(input_items)

    async def on_llm_end(self, context, agent, response):  # Before the reply's calls run.
        save(items + response.to_input_items())


def key(call_id):
    return f"{len(items)}/{call_id}"


async def recover(sva, call):
    output = "This call was interrupted, and may or may not have taken effect."
    if call["name"] == "shell":
        result = await sva.call_tool("shell", {}, meta={"sva/pickUp": key(call["call_id"])})
        output = result.content[0].text
    return {"type": "function_call_output", "call_id": call["call_id"], "output": output}


def wait_for_news():
    hook = subprocess.run(["sva", "hook", "--owner", CHAT], input=b"", capture_output=True)
    if hook.returncode not in (0, 2):
        sys.exit(hook.stderr.decode())
    return hook.stderr.decode() if hook.returncode == 2 else None  # None: no job is left.


async def main():
    async with MCPServerStdio(
        {"command": "sva", "args": ["mcp", "--owner", CHAT]},
        client_session_timeout_seconds=70,  # The default of 5 s is shorter than sva's waits.
        tool_meta_resolver=lambda call: {"sva/key": key(call.run_context.tool_call_id)},
    ) as sva:
        instructions = sva.session.instructions
        agent = Agent("assistant", model=MODEL, instructions=instructions, mcp_servers=[sva])
        latest = takewhile(lambda item: item.get("type") != "function_call_output", items[::-1])
        new = [await recover(sva, item) for item in latest if item.get("type") == "function_call"]
        save(items + new + [{"role": "user", "content": text} for text in PROMPT])
        while items:
            if items[-1].get("role") != "assistant":
                result = await Runner.run(agent, list(items), hooks=SaveEachStep(), max_turns=100)
                print(result.final_output)
            if not (news := await asyncio.to_thread(wait_for_news)):
                break
            save([*items, {"role": "user", "content": news}])


asyncio.run(main())
