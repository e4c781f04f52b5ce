"""docs/recipes/with_pydantic_ai.py with subprocess in place of sva."""

import asyncio
import subprocess
import sys
from pathlib import Path

from pydantic_ai import Agent, ModelMessagesTypeAdapter

MODEL, CHAT, *PROMPT = sys.argv[1:]
FILE = Path(f"{CHAT}.json")
history = ModelMessagesTypeAdapter.validate_json(FILE.read_bytes()) if FILE.exists() else []


def shell(command: str) -> str:
    ran = subprocess.run(["bash", "-c", command], capture_output=True, text=True)
    return f"exit code {ran.returncode}\n{ran.stdout}"


def save(messages):
    FILE.write_bytes(ModelMessagesTypeAdapter.dump_json(messages))


async def main():
    agent = Agent(MODEL, tools=[shell])
    async with agent.iter(*PROMPT, message_history=history) as steps:
        async for step in steps:
            if Agent.is_call_tools_node(step):
                save(steps.all_messages())


asyncio.run(main())
