"""Calls that the box never answered. When a model tries one again, it must not act twice.

An MCP server has nobody to raise `Unavailable` to, so it keeps such a call's key. Before the next
call is sent, it seals the key of each such command, which then has started or never will. Typing
cannot be sealed, so the same `job_send` is sent again with its first key.
"""

import asyncio
import sys
from contextlib import suppress

import msgspec

from supervisord_agent_client import Invalid, Options, SvaError, Unavailable
from supervisord_agent_client.protocol.wire import new_token
from supervisord_agent_client.tools import JobSend, Shell, ToolResult, message, parse, with_remarks

from .. import owners
from ..conversation import Conversation

_NO_ANSWER = "No answer came. It is safe to make the same call again: nothing will happen twice."
_REPEAT = (
    "This is the outcome of your earlier call that got no answer, so nothing was done twice. "
    "To do it once more, call again."
)
_DID_START = "An earlier command that got no answer did start, as job {}."


class _Call(msgspec.Struct):
    tool: str
    digest: str
    """The same for each call that repeats it."""
    has_started: bool = False


class Unanswered:
    """One conversation's unanswered calls. A file keeps the unsettled ones for the next server."""

    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation
        self._tools = conversation.tools
        self._by_key: dict[str, _Call] = {}
        self._checks: set[asyncio.Task[None]] = set()
        with suppress(OSError, msgspec.DecodeError):
            saved = conversation.unanswered_file.read_bytes()
            self._by_key = msgspec.json.decode(saved, type=dict[str, _Call])

    async def draft(self, name: str, arguments: object, options: Options) -> ToolResult:
        """`AgentTools.draft`, with an error result in place of `Unavailable`."""
        await self.finish_checks()
        key, call = options.get("key") or new_token(), _identify(name, arguments)
        try:
            started = await self._seal_commands(but=key)
            earlier = None if key in self._by_key else self._earlier_key(call)
            key = earlier or key
            result = await self._tools.recover(key) if earlier and name == Shell.tool else None
            result = result or await self._send(name, arguments, options | Options(key=key), call)
        except SvaError as error:
            print(f"sva mcp: {error}", file=sys.stderr)
            # Waiting does not mend a fault of the set-up, such as a refused login.
            is_away = isinstance(error, Unavailable) and error.box
            cause = "" if is_away else f" If this goes on, tell the user: {error}"
            return message(_NO_ANSWER + cause, is_error=True)
        self.forget(key)
        if name == Shell.tool:  # The model has moved on, so the same command later is a new one.
            self._by_key = {key: it for key, it in self._by_key.items() if not it.has_started}
        remarks = [_DID_START.format(id) for id in started if not result.job or id != result.job.id]
        return with_remarks(result, [_REPEAT, *remarks] if earlier else remarks)

    def forget(self, key: str) -> None:
        if self._by_key.pop(key, None):
            self._save()

    async def finish_checks(self) -> None:
        if self._checks:
            await asyncio.wait(self._checks)

    def _earlier_key(self, call: _Call | None) -> str | None:
        keys = (key for key, each in self._by_key.items() if call and each.digest == call.digest)
        return next(keys, None)

    async def _seal_commands(self, but: str) -> list[str]:
        """Returns the jobs that had started. It skips `but`, which the harness is now sending."""
        started = []
        for key, call in list(self._by_key.items()):
            if call.tool == Shell.tool and not call.has_started and key != but:
                async with self._tools._in_time(key):
                    job = await self._conversation.client.pick_up(key, seal=True)
                if job:
                    call.has_started = True
                    started.append(job.id)
                else:
                    self._by_key.pop(key, None)
                self._save()
        return started

    async def _send(
        self, name: str, arguments: object, options: Options, call: _Call | None
    ) -> ToolResult:
        try:
            return await self._tools.draft(name, arguments, options)
        except (Unavailable, asyncio.CancelledError) as error:
            may_have_arrived = not isinstance(error, Unavailable) or error.may_have_arrived
            if call and may_have_arrived and (key := options["key"]) and key not in self._by_key:
                self._by_key[key] = call
                self._save()
                if isinstance(error, asyncio.CancelledError):
                    self._checks.add(check := asyncio.create_task(self._forget_unless_silent(key)))
                    check.add_done_callback(self._checks.remove)
            raise

    async def _forget_unless_silent(self, key: str) -> None:
        """A call that a user interrupts is no outage, and the same command may then run again."""
        if await self._tools._box_is_answering():
            self.forget(key)

    def _save(self) -> None:
        unsettled = {key: call for key, call in self._by_key.items() if not call.has_started}
        with suppress(OSError):  # The disk may be full.
            self._conversation.unanswered_file.write_bytes(msgspec.json.encode(unsettled))


def _identify(name: str, arguments: object) -> _Call | None:
    """`None` for a call that can do no harm twice. A model's second try may wait longer."""
    with suppress(Invalid):
        match parse(name, arguments, session=True):
            case Shell(command=command, cwd=cwd):
                return _Call(name, owners.digest(repr((command.strip(), cwd))))
            case JobSend() as send:
                return _Call(name, owners.digest(repr(send)))
    return None
