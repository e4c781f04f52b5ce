"""An agent loop that can be killed at any moment. See adapter.md.

python example_loop.py anthropic MODEL chat.json "Run the tests"
python example_loop.py anthropic MODEL chat.json    # carry on
python example_loop.py anthropic MODEL chat.json "Run the tests" --via "docker exec -i box"
"""

import argparse
import asyncio
import json
import os
import sys
import uuid
from pathlib import Path

from supervisord_agent_client import AsyncClient, Unavailable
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


async def patiently(method, *arguments, **options):
    """While the box is away, call the adapter again. It runs nothing twice."""
    while True:
        try:
            return await method(*arguments, **options)
        except Unavailable as error:
            if error.box is None:  # Waiting would not help, as with a refused login.
                raise
            print(error, file=sys.stderr)
            await asyncio.sleep(2)


async def converse(api, model, path, prompt, via, **options):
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

    async def deliver(method, *arguments, **options):
        delivery = await patiently(method, messages, *arguments, **options)
        add(delivery.messages)
        await patiently(adapter.saved, delivery)

    async with AsyncClient(owner=chat["id"], via=via) as client:
        adapter = Adapter(client, api, **options)
        await deliver(adapter.recover, step())
        if prompt:
            chat["turn"] += 1
            add([{"role": "user", "content": prompt}])
        while messages:
            await deliver(adapter.notifications)
            if messages[-1].get("role") != "assistant":
                # The reply is saved before its calls run, or a restart could not ask about them.
                add(await ask(api, model=model, messages=messages, tools=adapter.tools))
                labels = {"task": f"turn-{chat['turn']}"}
                await deliver(adapter.answer, step(), labels=labels)
            elif not await patiently(adapter.wait, or_idle=True, tasks_only=True):
                break


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("api", choices=["openai-chat", "openai-responses", "anthropic"])
    parser.add_argument("model")
    parser.add_argument("path", type=Path, help="the file that keeps the conversation")
    parser.add_argument("prompt", nargs="?")
    parser.add_argument("--via", help="a command that runs another in the box")
    parser.add_argument("--shell", choices=["sva", "native"], default="sva")
    parser.add_argument("--open-calls", action="store_true")
    asyncio.run(converse(**vars(parser.parse_args())))
