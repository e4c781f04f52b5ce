"""`sva hook`, which a harness runs when a conversation begins, before a call, and when a turn ends.

A result counts as read only after its delivery has succeeded.

Most hooks have nothing to say, so asyncio is imported only where it is used. It is slow to load.
"""

import json
import os
import select
import sys
import threading
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import suppress
from functools import partial
from itertools import starmap

import msgspec

from supervisord_agent_client import Invalid, SvaError, Unavailable
from supervisord_agent_client.protocol.records import UNFINISHED_STATES

from .conversation import Conversation, Conversations
from .profiles import ONLY_WAITS, HookEvent, Profile, Waking

_BEFORE_A_CALL = ("PreToolUse", "BeforeTool")
_ENDS_OF_TURN = ("Stop", "SubagentStop", "AfterAgent")
# A `job_wait` in progress learns of a result when the hook does. Give it time to report it first.
_HEAD_START = 0.5
_RETRY_PAUSE = 5.0
_PREFACE = "A command that you started has news:"
_SUBAGENTS_PREFACE = "A job that one of your subagents left behind has news:"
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
    agent_id = event.agent_id if profile.call_id_key else None
    if event.hook_event_name in _BEFORE_A_CALL and profile.name:
        if agent_id and event.tool_use_id:
            conversations.note_call(event.tool_use_id, agent_id, event.cwd)
        return _refuse_a_mask(msgspec.json.encode(event.tool_input).decode())
    if event.hook_event_name == "SessionStart" and profile.name and event.session_id:
        conversations.begin(event.session_id, profile.moved_from(event))
    # Choose the conversation as the MCP server does. Gemini CLI can change its id in mid-turn,
    # with no SessionStart.
    conversation_id = event.session_id if profile.calls_name_conversation else None
    conversation = conversations.get(conversation_id, agent_id)
    ends_turn = event.hook_event_name in _ENDS_OF_TURN
    left_behind: dict[str, Conversation] = {}
    if ends_turn and not agent_id:
        conversation.note_end_of_turn()
    if profile.call_id_key and not agent_id:
        left_behind = _ended_subagents(event, conversations.subagents(conversation_id))
    if not left_behind and conversations.surely_has_no_jobs(conversation):
        return 1 if event.hook_event_name == "Pending" else 0

    import asyncio

    if event.hook_event_name == "SessionStart" and ONLY_WAITS not in os.environ:
        return asyncio.run(_list_jobs(conversation, profile))
    if event.hook_event_name == "Pending":
        return 0 if asyncio.run(_has_pending_jobs(conversation)) else 1

    waking = profile.waking(event, harness.arguments())
    # Blocking the harness after a tool call would keep a slow job in the foreground.
    if waking is None or (waking.blocks_harness and not ends_turn):
        return 0
    delivering, has_told = asyncio.Lock(), False

    def should_tell(source: Conversation) -> bool:
        if has_told or conversations.has_moved_away:
            return False
        if conversations.get(conversation_id, agent_id) is not conversation:
            return False  # After `/clear`, the harness would show it to the new conversation.
        return source is conversation or source.turn_has_ended  # A subagent can be resumed.

    async def deliver(source: Conversation) -> int | None:
        nonlocal has_told
        async with delivering:  # The harness takes one message from each hook.
            if not should_tell(source):
                return 0
            exit_code = await _deliver(source, waking, conversation)
            has_told = exit_code is not None
            return exit_code

    async def wait_for(source: Conversation) -> int:
        # A hook that marks nothing as read needs no lock, and an interrupted one may still have it.
        # Nor does a subagent's hook: its parent may have taken the lock when the subagent last
        # ended.
        with source.try_lock_waiter() as is_first:
            if is_first or waking.may_be_dropped or agent_id:
                return await _wait_and_deliver(source, deliver, waking.blocks_harness)
        return 0

    async def wait_for_subagent(its_id: str, subagent: Conversation) -> int:
        if await _has_jobs(subagent):
            return await wait_for(subagent)
        conversations.forget_subagent(conversation_id, its_id)
        return 0

    if waking.detaches:
        _go_to_the_background()
    if not harness.is_alive():
        return 0
    waits = [wait_for(conversation), *starmap(wait_for_subagent, left_behind.items())]
    return asyncio.run(_wake(harness.wait_for_exit, waits))


def handle_attached(conversations: Conversations) -> int:
    """For a harness outside the box, which the hook knows only through its stdin and stdout."""
    conversation = conversations.get()
    newer_hook = conversation.replace_attached_hook()
    if conversations.surely_has_no_jobs(conversation):
        return 0

    import asyncio

    return asyncio.run(_wake_through_exec(conversation, newer_hook))


async def _wake_through_exec(conversation: Conversation, newer_hook: int) -> int:
    """A dead link can leave both pipes open, so only an answer proves that the news arrived."""
    from queue import SimpleQueue

    has_told = threading.Event()
    is_saved = SimpleQueue[bool]()

    def tell(text: str) -> bool:
        has_told.set()
        print(json.dumps(text), flush=True)
        return is_saved.get()

    def listen_until_unwanted() -> None:
        inputs = [0, newer_hook]
        with suppress(OSError):
            while newer_hook not in select.select(inputs, [], [])[0] and os.read(0, 4096):
                if has_told.is_set():
                    is_saved.put(True)
                    inputs.remove(0)  # The harness may now close it, and the news is still read.

    deliver = partial(_deliver, waking=Waking(tell), to=conversation)
    wait = _wait_and_deliver(conversation, deliver, blocks_harness=False)
    try:
        return await _wake(listen_until_unwanted, [wait])
    finally:
        is_saved.put(False)  # `tell` may still be waiting, in a thread that would delay the exit.


def _refuse_a_mask(tool_input: str) -> int:
    """A tool of the harness would write the mask over the real secret. Exit code 2 stops it."""
    from supervisord_agent.settings import load_settings
    from supervisord_agent_client.protocol.conversation import refuse_masks

    try:
        refuse_masks(tool_input)
    except Invalid as refusal:
        if load_settings().mask_secrets:
            print(refusal, file=sys.stderr)
            return 2
    return 0


def _ended_subagents(
    event: HookEvent, subagents: dict[str, Conversation]
) -> dict[str, Conversation]:
    """Subagents whose news now goes to the parent. A stopped one ran no hook, so note its end."""
    if event.hook_event_name == "Stop":
        for agent_id in subagents.keys() - {task.id for task in event.background_tasks}:
            subagents[agent_id].note_end_of_turn()
    return {agent_id: each for agent_id, each in subagents.items() if each.turn_has_ended}


def _go_to_the_background() -> None:
    """The harness waits until the hook has exited and its pipes are closed."""
    if os.fork():
        os._exit(0)
    os.setsid()
    nothing = os.open(os.devnull, os.O_RDWR)
    for descriptor in range(3):
        os.dup2(nothing, descriptor)


async def _list_jobs(conversation: Conversation, profile: Profile) -> int:
    """Tell a new, resumed or compacted context of its jobs, if any are unfinished or unread."""
    if await _has_jobs(conversation):
        jobs = await conversation.tools.call("job_list")
        text = f"Your commands, as jobs in the sva tools:\n{jobs.structured['message']}"
        if jobs.endings:
            text += "\nSome results are unread. Call job_wait for them."
        context = {"hookEventName": "SessionStart", "additionalContext": text}
        print(json.dumps({"hookSpecificOutput": context}) if profile.name else text)
    return 0


async def _has_jobs(conversation: Conversation) -> bool:
    client = conversation.client
    return bool(await client.list(UNFINISHED_STATES, limit=1) or (await client.peek_inbox(0)).total)


async def _has_pending_jobs(conversation: Conversation) -> bool:
    jobs = await conversation.client.list(UNFINISHED_STATES, limit=100_000)
    has_task = any(not job.is_service and not job.needs_input for job in jobs)
    return has_task or await conversation.tools.wait_for_news(or_idle=True, tasks_only=True)


async def _wake(
    wait_for_harness_to_exit: Callable[[], None], waits: Sequence[Coroutine[None, None, int]]
) -> int:
    import asyncio

    async def first_to_tell() -> int:
        for wait in asyncio.as_completed(waits):
            if exit_code := await wait:
                return exit_code
        return 0

    loop = asyncio.get_running_loop()
    task = loop.create_task(first_to_tell())

    def stop_with_the_harness() -> None:
        """This leaves the results unread for the next harness."""
        wait_for_harness_to_exit()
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


async def _deliver(conversation: Conversation, waking: Waking, to: Conversation) -> int | None:
    """Returns the hook's exit code, or `None` to keep waiting, as when a tool call came first."""
    import asyncio

    tools = conversation.tools
    if waking.detaches and not conversation.turn_has_ended:
        return 0  # The harness would hold the message until this turn ends, when a new hook runs.
    if waking.may_be_dropped or to.wakes >= waking.max_wakes:
        if not (jobs := await tools.take_news(1)):
            return None
        # It stays unread. Name it, because a harness may mistake identical calls for a loop.
        waking.tell(_REQUEST_FOR_A_CALL.format(jobs[0].id))
        return waking.exit_code

    if not (news := await tools.take_notifications(_BATCH_JOBS, enough=_BATCH_CHARACTERS)):
        return None
    preface = _PREFACE if conversation is to else _SUBAGENTS_PREFACE
    if not await asyncio.to_thread(waking.tell, "\n".join([preface, *(text for _, text in news)])):
        return 1
    to.note_wake()
    with suppress(SvaError):  # If this fails, the results are reported again.
        await tools.acknowledge([job.id for job, _ in news if job.done or job.is_crash_looping])
    # If a detached hook exited, the hook of a quick next turn could find it still holding the lock.
    return None if waking.detaches else waking.exit_code
