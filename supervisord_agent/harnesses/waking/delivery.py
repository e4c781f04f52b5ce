"""The ways to tell a harness that jobs have ended or need input.

A result counts as read only after its delivery has succeeded.
"""

import asyncio
import json
import subprocess
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from supervisord_agent_client import SvaError

from ..conversation import Conversation
from ..profiles import Profile

Deliver = Callable[[Conversation], Awaitable[int | None]]
"""Returns the hook's exit code, or `None` to keep waiting, as when a tool call came first."""

_WAKE_EXIT_CODE = 2
_PREFACE = "A job that you started with the sva tools has news:"
# Harnesses introduce whatever a hook says on stderr as an error.
_NO_ERROR = "The hook worked. "
# Claude Code shows 10,000 characters. Stop adding at this length, so the last notification fits.
_BATCH_CHARACTERS = 5_000
# Claude Code drops a hook's message after about 8 wakes with no tool call between them.
_WAKES_IN_A_ROW = 5


class _Message(NamedTuple):
    text: str
    finished_ids: list[str]


def choose(
    profile: Profile, conversation_id: str | None, blocks_harness: bool, limits_wakes: bool
) -> Deliver:
    if profile.waking == "plugin":
        return _to_plugin
    if profile.waking == "ask":
        return _by_asking
    if profile.waking == "queue" and conversation_id and not blocks_harness:
        return partial(_to_codex_queue, conversation_id)
    return _on_stderr_within_limit if profile.waking == "rewake" and limits_wakes else _on_stderr


async def _on_stderr_within_limit(conversation: Conversation) -> int | None:
    """After many wakes, leave the results unread and ask for a tool call, to reset the count."""
    if conversation.wakes < _WAKES_IN_A_ROW:
        return await _on_stderr(conversation)
    if not await conversation.tools.wait_for_news(or_idle=True):
        return None
    print(_NO_ERROR + await _request_for_a_call(conversation), file=sys.stderr, flush=True)
    return _WAKE_EXIT_CODE


async def _by_asking(conversation: Conversation) -> int:
    reason = await _request_for_a_call(conversation)
    print(json.dumps({"decision": "deny", "reason": reason}), flush=True)
    return 0


async def _request_for_a_call(conversation: Conversation) -> str:
    """Name a job, because a harness may mistake several identical calls for a loop."""
    unread = (await conversation.client.peek_inbox()).jobs
    which = f', with job_ids=["{unread[0].id}"]' if unread else ""
    return f"Jobs that you started with the sva tools have news. Call job_wait now{which}."


async def _on_stderr(conversation: Conversation) -> int | None:
    if not (message := await _take_message(conversation)):
        return None
    print(_NO_ERROR + message.text, file=sys.stderr, flush=True)
    await _mark_read(conversation, message)
    return _WAKE_EXIT_CODE


async def _to_codex_queue(thread: str, conversation: Conversation) -> int | None:
    if not conversation.turn_has_ended:
        return 0  # Codex would hold the message until this turn ends, and then a new hook runs.
    if not (message := await _take_message(conversation)):
        return None
    queue = await asyncio.create_subprocess_exec(
        "codex",
        "queue",
        f"--thread={thread}",
        f"--message={message.text}",
        stdin=subprocess.DEVNULL,
    )
    if await queue.wait() != 0:
        return 1
    await _mark_read(conversation, message)
    # Go on waiting, or the hook of a quick next turn could find this one still holding the lock.
    return None


async def _to_plugin(conversation: Conversation) -> int | None:
    if not (message := await _take_message(conversation)):
        return None
    print(json.dumps(message.text), flush=True)
    if not await asyncio.to_thread(sys.stdin.buffer.readline):
        return 1
    await _mark_read(conversation, message)
    return 0


async def _take_message(conversation: Conversation) -> _Message | None:
    tools, text, finished_ids = conversation.tools, "", []
    while len(text) < _BATCH_CHARACTERS and (jobs := await tools.take_news(limit=1)):
        text += "\n" + await tools.notification(jobs[0])
        finished_ids += [job.id for job in jobs if job.done or job.is_crash_looping]
    return _Message(_PREFACE + text, finished_ids) if text else None


async def _mark_read(conversation: Conversation, message: _Message) -> None:
    conversation.note_wake()
    with suppress(SvaError):  # If this fails, the results are reported again.
        await conversation.tools.acknowledge(message.finished_ids)
