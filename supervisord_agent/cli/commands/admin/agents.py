"""`sva mcp`, `sva hook` and `sva setup`. Imports are late to keep `sva --help` fast."""

import os
import sys

import click
import msgspec

from supervisord_agent.agents.setup import HARNESSES
from supervisord_agent.cli.display.printing import print_result
from supervisord_agent.cli.options import Command, Duration, home_option, host_option, json_option
from supervisord_agent_client import Invalid
from supervisord_agent_client.home import SVA, Home


def _connection_options(command: Command) -> Command:
    owner_option = click.option(
        "--owner", metavar="NAME", help="Whose jobs. [default: $SVA_OWNER, else the harness's own]"
    )
    return owner_option(home_option(host_option(command)))


@click.command()
@click.option(
    "--max-wait",
    type=Duration(),
    default="50s",
    show_default=True,
    help="The longest that a call waits. Keep it under the harness's own limit.",
)
@click.option(
    "--session",
    is_flag=True,
    help="Carry the directory, variables and functions from each shell call to the next.",
)
@_connection_options
def mcp(
    max_wait: float, session: bool, owner: str | None, home: str | None, host: str | None
) -> None:
    """Serve the agent tools over MCP, on stdio."""
    import importlib.util

    import uvloop

    from supervisord_agent.agents.conversation import Conversation
    from supervisord_agent.settings import load_settings

    if importlib.util.find_spec("mcp") is None:
        raise Invalid("The MCP SDK is missing. Run: pip install 'supervisord-agent[mcp]'")
    conversation = Conversation(owner, home, host)
    settings = load_settings()
    tools = conversation.tools(
        shell_wait=settings.shell_wait,
        shell_timeout=settings.shell_timeout,
        max_wait=max_wait,
        guard=settings.guard,
        session=session,
    )
    from supervisord_agent.agents.mcp.server import serve

    uvloop.run(serve(conversation.client, tools))


class _HookInput(msgspec.Struct):
    hook_event_name: str = "Stop"


@click.command()
@_connection_options
def hook(owner: str | None, home: str | None, host: str | None) -> int:
    """Wake Claude Code when a job has news.

    It reads the hook's JSON on stdin. For SessionStart it lists the jobs. For any other event it
    waits until one ends or asks for input, prints that on stderr and exits 2.
    """
    import asyncio

    from supervisord_agent.agents.conversation import Conversation
    from supervisord_agent.agents.hook import handle_event

    given = b"" if sys.stdin.isatty() else sys.stdin.buffer.read().strip()
    try:
        event = msgspec.json.decode(given or b"{}", type=_HookInput)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Invalid(
            f"The hook's input is wrong: {error}. See `sva setup claude-code` for how to call it."
        ) from None
    return asyncio.run(handle_event(event.hook_event_name, Conversation(owner, home, host)))


@click.command()
@click.argument("harness", type=click.Choice(list(HARNESSES), case_sensitive=False))
@_connection_options
@json_option
def setup(
    harness: str, owner: str | None, home: str | None, host: str | None, as_json: bool
) -> None:
    """Print what to add to a harness. It changes nothing."""
    host = host or os.environ.get("SVA_HOST")
    if not host and (home is not None or os.environ.get("SVA_HOME")):
        home = str(Home(home))
    given = {"owner": owner, "home": home, "host": host}
    options = [f"--{name}={value}" for name, value in given.items() if value]

    def sva(command: str) -> list[str]:
        return [*SVA, command, *options]

    steps = HARNESSES[harness](sva)
    text = "\n\n".join(f"# {step.instruction}:\n{step.text}" for step in steps)
    print_result({"steps": [step._asdict() for step in steps]}, as_json, text)
