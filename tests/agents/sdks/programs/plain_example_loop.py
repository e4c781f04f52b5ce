"""docs/example_loop.py without sva. After a crash, it runs the calls that have no result."""

import asyncio
import json
import subprocess
import sys
from pathlib import Path

from anthropic import Anthropic
from anthropic.lib.tools.agent_toolset import BashSession
from openai import OpenAI

API, MODEL, CHAT, *PROMPT = sys.argv[1:]
FILE = Path(CHAT)
messages = json.loads(FILE.read_text()) if FILE.exists() else []


def add(*new):
    messages.extend(new)
    FILE.write_text(json.dumps(messages))


async def bash(call):
    session = await BashSession.start(".")
    result = await session.exec(call["input"]["command"])
    await session.close()
    text = f"exit code {result.exit_code}\n{result.output}"
    return {"type": "tool_result", "tool_use_id": call["id"], "content": text}


def shell(command):
    ran = subprocess.run(["bash", "-c", command], capture_output=True, text=True)
    outcome = {"type": "exit", "exit_code": ran.returncode}
    return {"stdout": ran.stdout, "stderr": ran.stderr, "outcome": outcome}


add(*({"role": "user", "content": text} for text in PROMPT))
while True:
    match messages[-1]:
        case {"role": "assistant", "content": [{"type": "tool_use"} as call]}:
            add({"role": "user", "content": [asyncio.run(bash(call))]})
        case {"type": "shell_call", "call_id": id, "action": {"commands": commands}}:
            add({"type": "shell_call_output", "call_id": id, "output": [*map(shell, commands)]})
        case {"role": "assistant"}:
            break
        case _ if API == "anthropic":
            tools = [{"type": "bash_20250124", "name": "bash"}]
            request = {"model": MODEL, "max_tokens": 4096, "messages": messages, "tools": tools}
            reply = Anthropic().messages.create(**request)
            add({"role": "assistant", "content": [block.to_dict() for block in reply.content]})
        case _:
            tools = [{"type": "shell", "environment": {"type": "local"}}]
            reply = OpenAI().responses.create(model=MODEL, input=messages, tools=tools)
            add(*(item.to_dict() for item in reply.output))
