"""Commands for agent harnesses. They import late, since `sva --help` loads this module."""

import os
import sys
from typing import TYPE_CHECKING, Any, NamedTuple

import click
import msgspec

from supervisord_agent_client import Client, Invalid
from supervisord_agent_client.home import Home

from ..harnesses.setup import HARNESSES
from .common import Duration, home_option, json_option, print_json

if TYPE_CHECKING:
    from supervisord_agent_client import AsyncClient
    from supervisord_agent_client.tools import AgentTools

    from ..keeper.processes import Process

owner_option = click.option(
    "--owner", metavar="NAME", help="Whose jobs and inbox. [default: $SVA_OWNER, or the harness]"
)


class _Conversation(NamedTuple):
    """What the server and the hooks of one harness agree on."""

    harness: "Process"
    home: Home
    client: "AsyncClient"

    @classmethod
    def join(cls, owner: str | None, home_path: str | None) -> "_Conversation":
        from supervisord_agent_client import AsyncClient

        from ..harnesses.owners import claim_seat
        from ..harnesses.process import find_harness, restore_environment

        harness = find_harness()
        restore_environment(harness)
        home = Home(home_path)

        def has_work(seat: str) -> bool:
            with Client(seat, home=home_path) as client:
                return bool(client.list(state=["running", "queued"], limit=1) or client.inbox())

        owner = owner or os.environ.get("SVA_OWNER")
        owner = owner or claim_seat(home, harness, os.getcwd(), has_work)
        return cls(harness, home, AsyncClient(owner, home=home_path))

    def tools(self, **options: Any) -> "AgentTools":
        from supervisord_agent_client.tools import AgentTools

        from ..harnesses.owners import SharedPrompts

        prompts = SharedPrompts(self.home, self.client.owner)
        return AgentTools(self.client, prompts=prompts, **options)


@click.command()
@click.option(
    "--max-wait",
    type=Duration(),
    default="50s",
    show_default=True,
    help="The longest that a call waits. Keep it under the harness's own limit.",
)
@owner_option
@home_option
def mcp(max_wait: float, owner: str | None, home: str | None) -> None:
    """Serve the agent tools over MCP, on stdio."""
    import importlib.util

    import uvloop

    from ..settings import load_settings

    if importlib.util.find_spec("mcp") is None:
        raise Invalid("The MCP SDK is missing. Run: pip install 'supervisord-agent[mcp]'")
    from ..mcp.server import serve

    conversation = _Conversation.join(owner, home)
    settings = load_settings()
    tools = conversation.tools(
        extra_env={"SVA_HOME": str(conversation.home)},
        shell_wait=settings.shell_wait,
        shell_timeout=settings.shell_timeout,
        max_wait=max_wait,
        guard=settings.guard,
    )
    uvloop.run(serve(conversation.client, tools))


class _HookInput(msgspec.Struct):
    hook_event_name: str = "Stop"


@click.command()
@owner_option
@home_option
def hook(owner: str | None, home: str | None) -> int:
    """Wake Claude Code when a job has news.

    It reads the hook's JSON on stdin. For SessionStart it lists the jobs. For any other event it
    waits until one ends or asks for input, prints that on stderr and exits 2.
    """
    import asyncio

    from ..harnesses.hook import give_bearings, wake_on_news
    from ..harnesses.owners import hook_lock

    try:
        event = msgspec.json.decode(sys.stdin.buffer.read().strip() or b"{}", type=_HookInput)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Invalid(
            f"The hook's input is wrong: {error}. See `sva setup claude-code` for how to call it."
        ) from None
    conversation = _Conversation.join(owner, home)
    client, tools = conversation.client, conversation.tools(guard=False)
    if event.hook_event_name == "SessionStart":
        return asyncio.run(give_bearings(client, tools))
    lock = hook_lock(conversation.home, client.owner)
    return asyncio.run(wake_on_news(tools, conversation.harness, lock))


@click.command()
@click.argument("harness", type=click.Choice(list(HARNESSES), case_sensitive=False))
@owner_option
@home_option
@json_option
def setup(harness: str, owner: str | None, home: str | None, as_json: bool) -> None:
    """Print what to add to a harness. It changes nothing."""
    options = [f"--owner={owner}"] if owner else []
    if home is not None or os.environ.get("SVA_HOME"):
        options.append(f"--home={Home(home)}")

    def sva(command: str) -> list[str]:
        # In full, for a harness whose PATH lacks us. -P keeps the project from shadowing modules.
        return [sys.executable, "-P", "-m", "supervisord_agent", command, *options]

    steps = HARNESSES[harness](sva)
    if as_json:
        print_json({"steps": [step._asdict() for step in steps]})
    else:
        click.echo("\n\n".join(f"# {step.instruction}:\n{step.text}" for step in steps))
