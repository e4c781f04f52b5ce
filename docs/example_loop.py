"""An agent loop that can be killed at any moment. See adapter.md.

python example_loop.py anthropic MODEL chat.json "Run the tests"
python example_loop.py anthropic MODEL chat.json    # carry on
"""

import argparse
import asyncio
import json
import os
import uuid
from pathlib import Path

from supervisord_agent_client import AsyncClient
from supervisord_agent_client.adapter import Adapter, Step


async def ask(api, **request):
    """The model's reply, as messages to add to the conversation."""
    if api == "anthropic":
        from anthropic import AsyncAnthropic

        async with AsyncAnthropic() as sdk:
            reply = await sdk.messages.create(max_tokens=4096, **request)
        blocks = [block.to_dict() for block in reply.content]
        # The API can give an empty reply, but refuses a conversation that has one.
        return [{"role": "assistant", "content": blocks or [{"type": "text", "text": "Waiting."}]}]

    from openai import AsyncOpenAI

    async with AsyncOpenAI() as sdk:
        if api == "openai-chat":
            reply = await sdk.chat.completions.create(**request)
            return [reply.choices[0].message.to_dict(exclude_none=True)]
        reply = await sdk.responses.create(input=request.pop("messages"), **request)
        return [item.to_dict() for item in reply.output]


def save(chat, path):
    with open(f"{path}.new", "w") as file:
        json.dump(chat, file)
        file.flush()
        os.fsync(file.fileno())
    os.replace(file.name, path)


async def converse(api, model, path, prompt):
    new_chat = {"id": uuid.uuid4().hex, "turn": 0, "messages": []}
    chat = json.loads(path.read_text()) if path.exists() else new_chat
    messages = chat["messages"]

    def step():
        return Step(turn=chat["turn"], run=1, step=len(messages))

    def add(new):
        messages.extend(new)
        save(chat, path)
        for message in new:
            print(json.dumps(message), flush=True)

    async def deliver(delivery):
        add(delivery.messages)
        await adapter.saved(delivery)

    async with AsyncClient(owner=chat["id"]) as client:
        adapter = Adapter(client, api)
        await deliver(await adapter.recover(messages, step()))
        if prompt:
            chat["turn"] += 1
            add([{"role": "user", "content": prompt}])
        while messages:
            await deliver(await adapter.notifications(messages))
            if messages[-1].get("role") != "assistant":
                # The reply is saved before its calls run, or a restart could not ask about them.
                add(await ask(api, model=model, messages=messages, tools=adapter.tools))
                labels = {"task": f"turn-{chat['turn']}"}
                await deliver(await adapter.answer(messages, step(), labels=labels))
            elif not await adapter.wait(or_idle=True, tasks_only=True):
                break


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("api", choices=["openai-chat", "openai-responses", "anthropic"])
    parser.add_argument("model")
    parser.add_argument("path", type=Path, help="the file that keeps the conversation")
    parser.add_argument("prompt", nargs="?")
    asyncio.run(converse(**vars(parser.parse_args())))
