"""The simpler tools, and the requests about an owner's inbox and shell state."""

import asyncio

from msgspec.structs import replace

from supervisord_agent_client import InboxHead, Job, ShellState
from supervisord_agent_client.protocol import conversation, wire
from supervisord_agent_client.protocol.conversation import Answer, Cancelled, Listing, Notice

from ...api import jobs
from ...api.table import Call, handles
from .. import seen
from ..sessions import shell_name
from .shell import LOGIN
from .turn import Turn, answering

_CANCEL_GRACE = 5.0
_UNFINISHED_LISTED = 50
_FINISHED_LISTED = 10


@handles
async def output(call: Call, op: conversation.ReadOutput) -> Answer:
    async with answering(call, op, answer := Answer()) as turn:
        answer.report = await (await turn.reader(await turn.find(op.id))).part(op)
    return answer


@handles
async def cancel(call: Call, op: conversation.CancelJob) -> Cancelled:
    async with answering(call, op, answer := Cancelled()) as turn:
        live, is_repeat = await turn.target(op.id, op.token)
        (job,) = await turn.described([live.job]) if live.job.done else [live.job]
        ended = await asyncio.shield(call.daemon.supervisor.cancel(live, _CANCEL_GRACE))
        reader = await turn.reader(live, await call.daemon.views.one(ended))
        surviving = {each.pid for each in reader.job.leftovers or ()}
        answer.stopped = [each for each in job.leftovers or () if each.pid not in surviving]
        had_processes = job.leftover_pids and job.leftovers != []
        answer.had_ended = job.done and not had_processes and not is_repeat
        answer.report = await reader.result()
    return answer


@handles
async def list_jobs(call: Call, op: conversation.ListJobs) -> Listing:
    async def asked_for(op: wire.List) -> list[Job]:
        """A login that went well is not the model's business, even if it left an ssh-agent."""
        found = await jobs.list_jobs(call, op)
        return [job for job in found if not (job.ok and job.command.partition(" ")[0] == LOGIN)]

    async with answering(call, op, answer := Listing()) as turn:
        unfinished = [live.job for live in turn.unfinished()]
        leaving = await asked_for(wire.List(limit=_UNFINISHED_LISTED, with_leftovers=True))
        listed = {job.id for job in unfinished + leaving}
        limit = len(listed) + _FINISHED_LISTED
        newest = await asked_for(wire.List(limit=limit, without_usage=True))
        finished = [job for job in newest if job.done and job.id not in listed][:_FINISHED_LISTED]
        answer.unfinished = await turn.described(unfinished[:_UNFINISHED_LISTED])
        answer.unfinished_count = len(unfinished)
        mask = await turn.mask(*leaving, *finished)
        answer.with_leftovers, answer.finished = mask.apply(leaving), mask.apply(finished)
    return answer


@handles
async def notices(call: Call, op: conversation.GetNotices) -> Answer:
    async with answering(call, op, answer := Answer()):
        return answer


@handles
async def summarize(call: Call, op: conversation.Summarize) -> Notice:
    turn = await Turn.begin(call, op)
    live = await call.track(op.id)
    view = await call.daemon.views.one(live.job, measured=True)
    if op.tail and view.done and view.dropped_bytes:
        view = replace(view, tail=op.tail, dropped_bytes=live.job.dropped_bytes)
    reader = await turn.reader(live, view)
    return Notice(reader.job, await reader.summary())


@handles
async def receipt(call: Call, op: conversation.Receipt) -> None:
    """It takes effect before the next request is looked at, and is answered once saved."""
    saved = call.daemon.inboxes.receive(call.owner, op.seen.endings)
    await seen.of_owner(str(call.daemon.home), call.owner).add(replace(op.seen, endings={}))
    await saved


@handles
async def inbox(call: Call, op: wire.Inbox) -> wire.InboxPage:
    page = await call.daemon.inboxes.read(call.owner, op, call.wait)
    return wire.InboxPage(await call.daemon.views.many(page.jobs, tails=True), page.next)


@handles
async def peek_inbox(call: Call, op: wire.PeekInbox) -> InboxHead:
    head = await call.daemon.inboxes.peek(call.owner, op)
    return replace(head, jobs=await call.daemon.views.many(head.jobs, tails=True))


@handles
async def ack(call: Call, op: wire.Ack) -> None:
    await call.daemon.inboxes.acknowledge(call.owner, op)


@handles
async def shell_state(call: Call, op: wire.GetShellState) -> ShellState:
    return (await call.daemon.shells.read(shell_name(call.owner, op.sandbox))).state.describe()


@handles
async def keep_shell_state(call: Call, op: wire.KeepShellState) -> ShellState | None:
    job, shells = (await call.track(op.id)).job, call.daemon.shells
    change = await shells.keep(await shells.name_for(job), job)
    return change.state.describe() if change.is_kept else None


@handles
async def reset_shell_state(call: Call, op: wire.ResetShellState) -> ShellState:
    kept = await call.daemon.shells.reset(shell_name(call.owner, op.sandbox), op.only_cwd)
    return kept.state.describe()
