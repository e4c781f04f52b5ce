"""The simpler tools, and the requests about an owner's inbox."""

import asyncio

from msgspec.structs import replace

from supervisord_agent.store import lifecycle, queries
from supervisord_agent_client import InboxHead
from supervisord_agent_client.protocol import conversation, wire
from supervisord_agent_client.protocol.conversation import Answer, Cancelled, Notice

from ...api import steering
from ...api.table import Call, handles
from ...wait_deadline import Deadline
from .turn import Turn, tool


@tool
async def output(turn: Turn, op: conversation.ReadOutput) -> Answer:
    reader = await turn.reader(await turn.find(op.id))
    answer = Answer(await reader.part(op))
    if (job := reader.live.job).done:
        unread = await turn.unread(1, first=job.id)
        if any(each.id == job.id for each in unread.jobs):  # This takes its notification's place.
            answer.since = await turn.since(job, is_awaited=True)
    return answer


@tool
async def cancel(turn: Turn, op: conversation.CancelJob) -> Cancelled:
    live, is_repeat = await turn.target(op.id, op.token)
    if (job := live.job).done:
        (job,) = await turn.described([job])  # To see which leftovers the cancel stops.
    ended = await steering.cancel(turn.call, wire.Cancel(job.id, interrupt=not job.is_service))
    reader = await turn.reader(live, ended)
    surviving = {each.pid for each in reader.job.leftovers or ()}
    stopped = [each for each in job.leftovers or () if each.pid not in surviving]
    had_processes = job.leftover_pids and job.leftovers != []
    had_ended = job.done and not had_processes and not is_repeat
    since = await turn.since(live.job, is_awaited=True) if had_ended or not job.done else None
    return Cancelled(await reader.result(), since=since, stopped=stopped, had_ended=had_ended)


@handles
async def summarize(call: Call, op: conversation.Summarize) -> Notice:
    turn = await Turn.begin(call, op)
    live = await call.track(op.id)
    view = await call.daemon.views.one(live.job, measured=True)
    if op.tail and view.done and view.dropped_bytes:
        view = replace(view, tail=op.tail, tail_partial=op.tail_partial)
        view = replace(view, dropped_bytes=live.job.dropped_bytes)
    reader = await turn.reader(live, view)
    return Notice(reader.job, await reader.summary(), await turn.since(live.job, is_awaited=False))


@handles
async def inbox(call: Call, op: wire.Inbox) -> wire.InboxPage:
    daemon, deadline = call.daemon, Deadline(call.wait)
    while True:
        changed = daemon.inboxes.changed(call.owner)
        page = await daemon.inboxes.read(queries.unread, call.owner, op.after)
        if op.or_input:
            asking = await daemon.store.read(queries.needing_input, call.owner)
            unread = {job.id for job in page.jobs}
            page.jobs[:0] = [job for job in asking if job.id not in unread]
        if page.jobs or deadline.passed:
            return wire.InboxPage(await daemon.views.many(page.jobs, tails=True), page.next)
        await deadline.wait(changed)


@handles
async def peek_inbox(call: Call, op: wire.PeekInbox) -> InboxHead:
    head = await call.daemon.inboxes.read(queries.peek_unread, call.owner, op)
    return replace(head, jobs=await call.daemon.views.many(head.jobs, tails=True))


@handles
async def ack(call: Call, op: wire.Ack) -> None:
    store, inboxes, job_ids = call.daemon.store, call.daemon.inboxes, op.ids
    if op.unhurried and inboxes.held_back(call.owner).issuperset(job_ids):
        await asyncio.shield(store.acknowledge_later(*job_ids))
    else:
        job_ids = await store.run(lifecycle.acknowledge, call.owner, job_ids)
    for job_id in job_ids:
        inboxes.reveal(job_id)
