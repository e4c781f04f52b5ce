"""`sva mcp` and `sva hook`. Imports are late to keep `sva --help` fast."""

import sys
from typing import get_args

import click
import msgspec

from supervisord_agent.harnesses import profiles
from supervisord_agent.harnesses.setup.choices import require_sdk
from supervisord_agent_client import Invalid
from supervisord_agent_client.protocol.records import SandboxMode

from ..options import DURATION, combined, home_option, host_option

_harness_option = click.option(
    "--harness",
    type=click.Choice(profiles.NAMES, case_sensitive=False),
    help="Suit this harness: a session, plain text, its wait and its way of waking the model.",
)
connection_options = combined(
    click.option(
        "--owner", metavar="NAME", help="Whose jobs. [default: $SVA_OWNER, else the harness's own]"
    ),
    home_option,
    host_option,
)
sandbox_options = combined(
    click.option(
        "--sandbox",
        type=click.Choice(get_args(SandboxMode), case_sensitive=False),
        help="Let commands write only where the server starts. offline also cuts the network.",
    ),
    click.option(
        "--writable", metavar="PATH", multiple=True, help="Let the sandbox write here too."
    ),
)


@click.command()
@_harness_option
@click.option(
    "--max-wait",
    type=DURATION,
    help="The longest that a call waits. Keep it under the harness's own limit. "
    "[default: 50s, or as --harness says]",
)
@click.option(
    "--session/--no-session",
    default=None,
    help="Carry the directory, variables and functions from each shell call to the next.",
)
@click.option(
    "--ask",
    is_flag=True,
    help="Ask the user before a command, unless the harness's own shell would run it unasked.",
)
@sandbox_options
@connection_options
def mcp(
    harness: str | None,
    max_wait: float | None,
    session: bool | None,
    ask: bool,
    sandbox: SandboxMode | None,
    writable: tuple[str, ...],
    owner: str | None,
    home: str | None,
    host: str | None,
    via: str | None,
) -> None:
    """Serve the agent tools over MCP, on stdio."""
    import uvloop

    from supervisord_agent.harnesses.conversation import Conversations
    from supervisord_agent.harnesses.mcp import main
    from supervisord_agent.settings import load_settings

    require_sdk()
    profile = profiles.load(harness)
    conversations = Conversations(profile, owner, home, host, via)
    settings = load_settings()
    conversations.tool_options = {
        "shell_wait": settings.shell_wait,
        "shell_timeout": settings.shell_timeout,
        "max_wait": profile.max_wait if max_wait is None else max_wait,
        "guard": settings.guard,
        "session": profile.session if session is None else session,
        "shared": profile.hides_subagents,
        "sandbox": sandbox,
        "writable": writable,
    }
    uvloop.run(main(conversations, ask))


@click.command()
@_harness_option
@click.option(
    "--attached",
    is_flag=True,
    help="For a harness outside the box: read no event, print the news on stdout as a JSON "
    "string, and mark it read once a line comes on stdin.",
)
@connection_options
def hook(
    harness: str | None,
    attached: bool,
    owner: str | None,
    home: str | None,
    host: str | None,
    via: str | None,
) -> int:
    """Wake a harness's model when a job ends or needs input.

    It reads the hook's JSON on stdin. For SessionStart it lists the jobs. With --harness, it
    refuses a tool call that would write a masked secret. For any other event it waits until a job
    ends or asks for input. By default, it prints that on stderr and exits 2.
    """
    from supervisord_agent.harnesses.conversation import Conversations
    from supervisord_agent.harnesses.hook import handle, handle_attached

    profile = profiles.load(harness)
    if attached:
        return handle_attached(Conversations(profile, owner, home, host, via))
    given = b"" if sys.stdin.isatty() else profile.read_hook_input().strip()
    try:
        event = msgspec.json.decode(given or b"{}", type=profiles.HookEvent)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Invalid(
            f"The hook's input is wrong: {error}. See `sva setup claude-code` for how to call it."
        ) from None
    return handle(event, Conversations(profile, owner, home, host, via))
