"""Telling a harness that jobs have ended or need input.

A result counts as read only after its delivery has succeeded.
"""

import asyncio
from contextlib import suppress

from supervisord_agent_client import SvaError

from ..conversation import Conversation
from ..profiles import Waking

_PREFACE = "A job that you started with the sva tools has news:"
# Claude Code shows 10,000 characters. Stop adding at this length, so the last notification fits.
_BATCH_CHARACTERS = 5_000


async def deliver(conversation: Conversation, waking: Waking) -> int | None:
    """Returns the hook's exit code, or `None` to keep waiting, as when a tool call came first."""
    tools = conversation.tools
    if waking.detaches and not conversation.turn_has_ended:
        return 0  # The harness would hold the message until this turn ends, when a new hook runs.
    if waking.may_be_dropped or conversation.wakes >= waking.max_wakes:
        if not await tools.wait_for_news(or_idle=True):
            return None
        waking.tell(await _request_for_a_call(conversation))  # The results stay unread.
        return waking.exit_code

    text, finished_ids = "", []
    while len(text) < _BATCH_CHARACTERS and (jobs := await tools.take_news(limit=1)):
        text += "\n" + await tools.notification(jobs[0])
        finished_ids += [job.id for job in jobs if job.done or job.is_crash_looping]
    if not text:
        return None
    if not await asyncio.to_thread(waking.tell, _PREFACE + text):
        return 1
    conversation.note_wake()
    with suppress(SvaError):  # If this fails, the results are reported again.
        await tools.acknowledge(finished_ids)
    # If a detached hook exited, the hook of a quick next turn could find it still holding the lock.
    return None if waking.detaches else waking.exit_code


async def _request_for_a_call(conversation: Conversation) -> str:
    """Name a job, because a harness may mistake several identical calls for a loop."""
    unread = (await conversation.client.peek_inbox()).jobs
    which = f', with job_ids=["{unread[0].id}"]' if unread else ""
    return f"Jobs that you started with the sva tools have news. Call job_wait now{which}."
