"""`sva hook`, which a harness runs when a conversation begins and when a turn ends.

A result counts as read only after its delivery has succeeded.

Most hooks have nothing to say, so asyncio is imported only where it is used. It is slow to load.
"""

import json
import os
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress

from supervisord_agent_client import SvaError, Unavailable
from supervisord_agent_client.protocol.records import UNFINISHED_STATES

from .conversation import Conversation, Conversations
from .harness_process import Harness
from .profiles import HookEvent, Profile, Waking

_ENDS_OF_TURN = ("Stop", "AfterAgent")
# A `job_wait` in progress learns of a result when the hook does. Give it time to report it first.
_HEAD_START = 0.5
_RETRY_PAUSE = 5.0
_PREFACE = "A job that you started with the sva tools has news:"
_REQUEST_FOR_A_CALL = (
    'Jobs that you started with the sva tools have news. Call job_wait now, with job_ids=["{}"].'
)
# Claude Code shows 10,000 characters. Stop adding at this length, so the last notification fits.
_BATCH_CHARACTERS = 5_000
_BATCH_JOBS = 20

_Deliver = Callable[[Conversation], Awaitable[int | None]]


def handle(event: HookEvent, conversations: Conversations) -> int:
    """Returns the hook's exit code."""
    profile, harness = conversations.profile, conversations.harness
    if event.hook_event_name == "SessionStart" and profile.name and event.session_id:
        conversations.begin(event.session_id)
    # Choose the conversation as the MCP server does. Gemini CLI can change its id in mid-turn,
    # with no SessionStart.
    conversation_id = event.session_id if profile.calls_name_conversation else None
    conversation = conversations.get(conversation_id)
    if ends_turn := event.hook_event_name in _ENDS_OF_TURN:
        conversation.note_end_of_turn()
    if conversations.surely_has_no_jobs(conversation):
        return 1 if event.hook_event_name == "Pending" else 0

    import asyncio

    if event.hook_event_name == "SessionStart":
        return asyncio.run(_list_jobs(conversation, profile))
    if event.hook_event_name == "Pending":
        return 0 if asyncio.run(_has_pending_jobs(conversation)) else 1

    waking = profile.waking(event, harness.arguments())
    # Blocking the harness after a tool call would keep a slow job in the foreground.
    if waking is None or (waking.blocks_harness and not ends_turn):
        return 0

    async def deliver(to: Conversation) -> int | None:
        """Deliver nothing after `/clear`, or the harness would show it to the new conversation."""
        return await _deliver(to, waking) if conversations.get(conversation_id) is to else 0

    if waking.detaches:
        _go_to_the_background()
    # A hook that marks nothing as read takes no lock, as an interrupted one may still be alive.
    should_wait = waking.may_be_dropped or conversation.try_lock_waiter()
    if not should_wait or not harness.is_alive():
        return 0
    return asyncio.run(_wake(conversation, harness, deliver, waking.blocks_harness))


def _go_to_the_background() -> None:
    """The harness waits until the hook has exited and its pipes are closed."""
    if os.fork():
        os._exit(0)
    os.setsid()
    for descriptor in range(3):
        os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)


async def _list_jobs(conversation: Conversation, profile: Profile) -> int:
    """Tell a new, resumed or compacted context of its jobs, if any are unfinished or unread."""
    client = conversation.client
    if await client.list(UNFINISHED_STATES, limit=1) or (await client.peek_inbox(0)).total:
        jobs = await conversation.tools.call("job_list")
        text = f"Your jobs in the sva tools:\n{jobs.structured['message']}"
        if jobs.endings:
            text += "\nSome results are unread. Call job_wait for them."
        context = {"hookEventName": "SessionStart", "additionalContext": text}
        print(json.dumps({"hookSpecificOutput": context}) if profile.name else text)
    return 0


async def _has_pending_jobs(conversation: Conversation) -> bool:
    jobs = await conversation.client.list(UNFINISHED_STATES, limit=100_000)
    has_task = any(not job.is_service and not job.needs_input for job in jobs)
    return has_task or await conversation.tools.wait_for_news(or_idle=True, tasks_only=True)


async def _wake(
    conversation: Conversation, harness: Harness, deliver: _Deliver, blocks_harness: bool
) -> int:
    import asyncio

    loop = asyncio.get_running_loop()
    task = loop.create_task(_wait_and_deliver(conversation, deliver, blocks_harness))

    def stop_with_the_harness() -> None:
        """This leaves the results unread for the next harness."""
        harness.wait_for_exit()
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(task.cancel)

    threading.Thread(target=stop_with_the_harness, daemon=True).start()
    await asyncio.wait([task])
    return 0 if task.cancelled() else task.result()


async def _wait_and_deliver(
    conversation: Conversation, deliver: _Deliver, blocks_harness: bool
) -> int:
    import asyncio

    tools = conversation.tools
    while True:
        try:
            if not await tools.wait_for_news(or_idle=True, tasks_only=blocks_harness):
                return 0
            await asyncio.sleep(_HEAD_START)
            if (exit_code := await deliver(conversation)) is not None:
                return exit_code
        except Unavailable:
            if blocks_harness:
                raise
            await asyncio.sleep(_RETRY_PAUSE)  # Jobs survive a lost connection, so keep waiting.


async def _deliver(conversation: Conversation, waking: Waking) -> int | None:
    """Returns the hook's exit code, or `None` to keep waiting, as when a tool call came first."""
    import asyncio

    tools = conversation.tools
    if waking.detaches and not conversation.turn_has_ended:
        return 0  # The harness would hold the message until this turn ends, when a new hook runs.
    if waking.may_be_dropped or conversation.wakes >= waking.max_wakes:
        if not (jobs := await tools.take_news(1)):
            return None
        # It stays unread. Name it, because a harness may mistake identical calls for a loop.
        waking.tell(_REQUEST_FOR_A_CALL.format(jobs[0].id))
        return waking.exit_code

    if not (news := await tools.take_notifications(_BATCH_JOBS, enough=_BATCH_CHARACTERS)):
        return None
    if not await asyncio.to_thread(waking.tell, "\n".join([_PREFACE, *(text for _, text in news)])):
        return 1
    conversation.note_wake()
    with suppress(SvaError):  # If this fails, the results are reported again.
        await tools.acknowledge([job.id for job, _ in news if job.done or job.is_crash_looping])
    # If a detached hook exited, the hook of a quick next turn could find it still holding the lock.
    return None if waking.detaches else waking.exit_code
