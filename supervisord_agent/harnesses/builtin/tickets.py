"""What a plugin asks of `sva builtin-shell`: once for each conversation, and for a long result."""

import os
import time
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from supervisord_agent.settings import load_settings
from supervisord_agent_client import SvaError
from supervisord_agent_client.home import SVA, Home

from ..conversation import Conversation, Conversations
from . import Support

_STALE_AFTER = 86400


class Question(Struct):
    """With a `key`, the plugin wants that call's result. Without, it wants a blank ticket."""

    session_id: str
    agent_id: str | None = None
    version: str = ""
    obstacle: str | None = None
    """Why the plugin itself leaves the calls to the harness."""
    key: str | None = None
    brief: bool = False


async def answer(
    question: Question, support: Support, conversations: Conversations, home: Home
) -> object:
    conversation = conversations.get(question.session_id, question.agent_id)
    async with conversations.client:
        if question.key is not None:
            return await _result(conversation, question.key, question.brief)
        blank, obstacle = None, question.obstacle or support.version_obstacle(question.version)
        try:
            if not obstacle:
                await conversation.client.status()  # This starts or upgrades the daemon.
                blank = _blank_ticket(conversations, conversation, home, support.obstacle_file)
        except SvaError as error:
            obstacle = str(error)
        support.obstacle_file.write_text(obstacle or "")
        return blank


def _blank_ticket(
    conversations: Conversations, conversation: Conversation, home: Home, obstacle_file: Path
) -> dict[str, object]:
    """The plugin adds the `call`, and may give a `wait`."""
    harness, settings = conversations.harness, load_settings()
    return {
        "folder": str(_tidy_folder(home.path / "harnesses/tickets")),
        "owner": conversation.client.owner,
        "harness": {
            "pid": harness.pid,
            "start_ticks": harness.start_time,
            "had_terminal": harness.has_terminal(),
        },
        "masked": settings.mask_secrets,
        "shell_timeout": settings.shell_timeout,
        "socket": home.endpoint("control").removeprefix("ipc://"),
        "start_daemon": [*SVA, "list", "--limit=1", f"--home={home}"],
        "obstacle_file": str(obstacle_file),
    }


def _tidy_folder(folder: Path) -> Path:
    """A ticket stays behind if its harness dies before the shell starts."""
    folder.mkdir(parents=True, exist_ok=True)
    for ticket in folder.iterdir():
        with suppress(FileNotFoundError):
            if os.path.getmtime(ticket) < time.time() - _STALE_AFTER:
                ticket.unlink()
    return folder


async def _result(conversation: Conversation, key: str, brief: bool) -> str | None:
    """As the tools would show it. None if the harness ran the command itself."""
    if (job := await conversation.client.pick_up(key)) is None or not job.done:
        return None
    if brief:
        return await conversation.tools.notification(job)
    result = await conversation.tools.recover(key)
    return result.text if result else None
