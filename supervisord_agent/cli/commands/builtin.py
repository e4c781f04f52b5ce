import asyncio
import json
import sys

import click
import msgspec

from supervisord_agent.harnesses import profiles
from supervisord_agent.harnesses.builtin import tickets
from supervisord_agent.harnesses.conversation import Conversations
from supervisord_agent.harnesses.setup.plugin import Plugin
from supervisord_agent_client import Invalid
from supervisord_agent_client.home import Home

from .agents import connection_options


@click.command("builtin-shell", hidden=True)
@click.option("--harness", required=True, type=click.Choice(profiles.NAMES))
@connection_options
def builtin_shell(
    harness: str, owner: str | None, home: str | None, host: str | None, via: str | None
) -> None:
    """Answer the plugin that makes the calls of a harness's own shell jobs."""
    if not isinstance(plugin := profiles.load(harness), Plugin) or plugin.builtin_shell is None:
        raise Invalid(f"sva cannot go under the shell of {harness}. Use its MCP tools there.")
    question = msgspec.json.decode(sys.stdin.buffer.read(), type=tickets.Question)
    conversations = Conversations(plugin, owner, home, host, via)
    answering = tickets.answer(question, plugin.builtin_shell, conversations, Home(home))
    print(json.dumps(asyncio.run(answering)))
