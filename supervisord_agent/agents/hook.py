"""`sva hook`. When an `asyncRewake` hook exits 2, Claude Code wakes its model with the stderr."""

import asyncio
import os
import sys
import threading
from contextlib import suppress

from supervisord_agent_client import SvaError, Unavailable
from supervisord_agent_client.records import UNFINISHED_STATES
from supervisord_agent_client.tools import AgentTools

from .conversation import Conversation

_WAKE_EXIT_CODE = 2
# Claude Code introduces whatever a waking hook says as a "blocking error".
_PREFACE = "The hook worked. A job that you started with the sva tools has news:"
# Claude Code shows 10,000 characters. Stop adding at this length, so the last notification fits.
_BATCH_CHARACTERS = 5_000
# A `job_wait` in progress learns of a result when the hook does. Give it time to report it first.
_JOB_WAITS_HEAD_START = 0.5
_RETRY_PAUSE = 5.0


async def handle_event(event: str, conversation: Conversation) -> int:
    """Returns the hook's exit code."""
    if event == "SessionStart":
        return await _print_job_summary(conversation)
    # `claude -p` is blocked while a hook runs. Waiting after a tool call would keep a slow job in
    # the foreground, so wait only at the end of a turn, and only for jobs that will end.
    blocks_harness = os.environ.get("CLAUDE_CODE_ENTRYPOINT") == "sdk-cli"
    if blocks_harness and event != "Stop":
        return 0
    return await _wake_on_result(conversation, blocks_harness)


async def _print_job_summary(conversation: Conversation) -> int:
    """Remind a new or compacted context of its jobs, if any are unfinished or unread."""
    client = conversation.client
    if await client.list(UNFINISHED_STATES, limit=1) or await client.inbox():
        jobs = await conversation.tools(guard=False).call("job_list")
        print(f"Your jobs in the sva tools:\n{jobs.structured['message']}")
        if jobs.endings:
            print("Some results are unread. Call job_wait for them.")
    return 0


async def _wake_on_result(conversation: Conversation, blocks_harness: bool) -> int:
    """Wait until a job ends or asks for input. Only one hook per owner waits; the rest exit."""
    if not conversation.harness.is_alive() or not conversation.shared.try_lock_waiter():
        return 0
    loop = asyncio.get_running_loop()
    delivery = loop.create_task(_deliver(conversation.tools(guard=False), blocks_harness))

    def stop_with_the_harness() -> None:
        """This leaves the results unread for the next harness."""
        conversation.harness.wait_for_exit()
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(delivery.cancel)

    threading.Thread(target=stop_with_the_harness, daemon=True).start()
    await asyncio.wait([delivery])
    return 0 if delivery.cancelled() else delivery.result()


async def _deliver(tools: AgentTools, blocks_harness: bool) -> int:
    while True:
        try:
            if not await tools.wait_for_news(or_idle=True, tasks_only=blocks_harness):
                return 0
            await asyncio.sleep(_JOB_WAITS_HEAD_START)
            if await _print_unread(tools):
                return _WAKE_EXIT_CODE
        except Unavailable:
            if blocks_harness:
                raise
            tools.tell_again()
            await asyncio.sleep(_RETRY_PAUSE)  # Jobs survive a lost connection, so keep waiting.


async def _print_unread(tools: AgentTools) -> bool:
    text, unread_ids = "", []
    while len(text) < _BATCH_CHARACTERS and (jobs := await tools.take_news(limit=1)):
        text += "\n" + await tools.notification(jobs[0])
        unread_ids += [job.id for job in jobs if job.done]
    if text:
        print(_PREFACE + text, file=sys.stderr, flush=True)
        with suppress(SvaError):  # If this fails, the results are reported again.
            await tools.acknowledge(unread_ids)
    return bool(text)
