"""The requests about an owner's inbox and shell state."""

from msgspec.structs import replace

from supervisord_agent_client import InboxHead, ShellState
from supervisord_agent_client.protocol import wire

from .shell_states import shell_name
from .table import Call, handles, shielded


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
    return await call.daemon.shells.describe(shell_name(call.owner, op.sandbox))


@handles
@shielded
async def keep_shell_state(call: Call, op: wire.KeepShellState) -> ShellState | None:
    return await call.daemon.shells.keep(call.owner, op.id)


@handles
async def reset_shell_state(call: Call, op: wire.ResetShellState) -> ShellState:
    return await call.daemon.shells.reset(shell_name(call.owner, op.sandbox), op.only_cwd)
