"""One file for each harness: how sva is set up in it, serves it and wakes its model.

To add a harness, add a file here with a subclass of `Profile`. The file's name is the harness's,
with `_` for `-`. Only the file in use is imported, because a hook runs after every turn.
"""

import math
import os
import sys
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any, ClassVar, NamedTuple

from msgspec import Struct

from ..setup.choices import Choices, SetupStep

ONLY_WAITS = "SVA_HOOK_ONLY_WAITS"
"""With this variable, a `SessionStart` hook waits for news in place of listing the jobs."""


class BackgroundTask(Struct):
    id: str


class ToolInput(Struct):
    """What a harness's own tools write or run. The text that an edit replaces is not here."""

    command: object = None
    content: object = None
    new_string: object = None
    new_source: object = None


class HookEvent(Struct):
    hook_event_name: str = "Stop"
    session_id: str | None = None
    stop_hook_active: bool = False
    """Gemini CLI sets this if a hook began the turn and the model has called no tool since."""
    headless: bool = False
    """Only sva's own plugin sends this."""
    source: str | None = None
    """Why a conversation begins."""
    agent_id: str | None = None
    """The subagent that the event is about."""
    tool_use_id: str | None = None
    tool_input: ToolInput | str | None = None
    cwd: str | None = None
    background_tasks: list[BackgroundTask] = []
    """At the end of a turn, these include the subagents that are still at work."""


def _tell_on_stderr(text: str) -> bool:
    # Harnesses introduce whatever a hook says on stderr as an error.
    print(f"The hook worked. {text}", file=sys.stderr, flush=True)
    return True


class Waking(NamedTuple):
    """How a hook tells the model, after its turn, that a job has ended or needs input."""

    tell: Callable[[str], bool] = _tell_on_stderr
    """Hands a message to the harness, and returns whether it took it. It may block."""
    exit_code: int = 2
    """The hook exits with this once it has delivered its message."""
    blocks_harness: bool = False
    """The harness waits for the hook. A headless one must, or it would exit first."""
    detaches: bool = False
    """The hook goes to the background, tells only between turns, and then goes on waiting."""
    may_be_dropped: bool = False
    """The harness may drop a message, so the hook only asks the model to call `job_wait`."""
    max_wakes: float = math.inf
    """After this many wakes with no tool call between them, the hook also only asks for a call."""


class Permit(NamedTuple):
    """How a harness's own shell would run a command that it does not refuse."""

    launcher: list[str]
    """What puts it in the harness's sandbox. Empty if that is off."""
    question: str | None = None
    """Why one of the user's rules asks first."""
    doubt: str | None = None
    """Why the harness asks first of its own accord. `--trust` overrides that."""


class Profile:
    """The defaults suit any MCP client that has no hook."""

    name: ClassVar[str]
    max_wait: ClassVar[float] = 50
    session: ClassVar[bool] = True
    text_only: ClassVar[bool] = True
    """Send no resources, and no structured content: some harnesses show that and hide the text."""
    is_woken: ClassVar[bool | None] = False
    """Whether a hook starts a new turn when there is news. None if that is not known."""
    calls_name_conversation: ClassVar[bool] = False
    """Otherwise, a call belongs to the conversation of the last `SessionStart`."""
    conversation_argument: ClassVar[str | None] = None
    """The tool argument that names the conversation, where `_meta` cannot."""
    hides_subagents: ClassVar[bool] = False
    """Nothing tells a subagent's call from its parent's."""
    capabilities: ClassVar[tuple[str, ...]] = ()
    """The experimental capabilities that the MCP server declares."""
    call_id_key: ClassVar[str | None] = None
    """Where `_meta` has the id of a call, if a `PreToolUse` hook says which subagent makes it."""

    def __init_subclass__(cls) -> None:
        if hasattr(cls, "name"):
            _BY_NAME[cls.name] = cls

    def read_hook_input(self) -> bytes:
        return sys.stdin.buffer.read()

    def waking(self, event: HookEvent, arguments: list[str]) -> Waking | None:
        """`arguments` are the harness's own. None lets the turn end at once."""
        return Waking(blocks_harness=event.headless)

    async def permit(self, script: str, meta: Mapping[str, Any]) -> Permit | None:
        """Raises `Invalid` if the user's rules forbid it. `None` if the harness does not say."""
        return None

    def is_never_woken(self, meta: Mapping[str, Any]) -> bool:
        """Whether this call comes from an agent for which no hook runs."""
        return False

    def moved_from(self, event: HookEvent) -> str | None:
        """At `SessionStart`, the id that this conversation had in another process until now."""
        return None

    def printed_setup(self, choices: Choices) -> list[SetupStep]:
        """What to merge into the harness's settings by hand."""
        raise NotImplementedError

    @property
    def has_setup(self) -> bool:
        return type(self).printed_setup is not Profile.printed_setup


_BY_NAME: dict[str, type[Profile]] = {}
NAMES = sorted(
    file.removesuffix(".py").replace("_", "-")
    for file in os.listdir(__path__[0])
    if file.endswith(".py") and not file.startswith("_")
)


def load(name: str | None) -> Profile:
    """With no name, the profile for a command that was given no `--harness`."""
    import_module(f"{__name__}.{(name or '_bare').replace('-', '_')}")
    return _BY_NAME[name or ""]()
