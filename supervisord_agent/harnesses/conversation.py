"""The owners, clients and state that the MCP server and the hooks of one harness share."""

import fcntl
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from supervisord_agent_client import AsyncClient, Client, SvaError
from supervisord_agent_client.home import Home
from supervisord_agent_client.protocol.records import UNFINISHED_STATES

from . import owners
from .harness_process import find_harness, restore_environment
from .profiles import Profile

if TYPE_CHECKING:
    from supervisord_agent_client.tools import AgentTools

_END_OF_TURN, _WAKE = b"e", b"w"
_MOVED_AWAY = ""


class Conversation:
    def __init__(self, client: AsyncClient, folder: Path, **tool_options: Any) -> None:
        self.client = client
        self.cwd: str | None = tool_options.get("cwd")
        self._tool_options = tool_options
        with owners.locked(folder):
            owners.prune(folder)
        name = owners.digest(f"{client.host}:{client.owner}")
        self._turns = folder / f"{name}.turns"
        """A letter for each thing that has happened since the model last called a tool."""
        self._attached_hook = folder.with_name("attached") / name
        """A named pipe, which the newest attached hook has open."""
        self.unanswered_file = folder / f"{name}.unanswered"

    @cached_property
    def tools(self) -> "AgentTools":
        # Imported late, because a hook with nothing to say needs neither.
        from supervisord_agent.settings import load_settings
        from supervisord_agent_client.tools import AgentTools

        mask_secrets = load_settings().mask_secrets
        return AgentTools(self.client, mask_secrets=mask_secrets, **self._tool_options)

    @property
    def wakes(self) -> int:
        return self._since_last_call().count(_WAKE)

    @property
    def turn_has_ended(self) -> bool:
        return _END_OF_TURN in self._since_last_call()

    def note_tool_call(self) -> None:
        self._turns.unlink(missing_ok=True)

    def note_end_of_turn(self) -> None:
        self._note(_END_OF_TURN)

    def note_wake(self) -> None:
        self._note(_WAKE)

    @contextmanager
    def try_lock_waiter(self) -> Iterator[bool]:
        """Yields False if another hook is waiting."""
        with owners.locked(self._turns.parent):
            descriptor = owners.hold(self._turns.with_suffix(".lock"), fcntl.LOCK_EX)
        try:
            yield descriptor is not None
        finally:
            if descriptor is not None:
                os.close(descriptor)

    def dismiss_waiter(self) -> None:
        """Let another hook wait, although one still holds the lock."""
        with owners.locked(self._turns.parent):
            self._turns.with_suffix(".lock").unlink(missing_ok=True)

    def replace_attached_hook(self) -> int:
        """Tell the last one to exit. Returns a descriptor on which the next one will tell us."""
        pipe = self._attached_hook
        with owners.locked(pipe.parent):
            with suppress(OSError), open(os.open(pipe, os.O_WRONLY | os.O_NONBLOCK), "w") as last:
                last.write("\n")  # Opening fails if no hook is there to read this.
            pipe.unlink(missing_ok=True)
            owners.prune(pipe.parent, in_use=lambda _: False)  # A Mac cannot lock a pipe.
            os.mkfifo(pipe, 0o600)
            return os.open(pipe, os.O_RDWR)  # With O_RDONLY, this would wait for a writer.

    def _note(self, letter: bytes) -> None:
        with suppress(OSError), self._turns.open("ab") as file:  # The disk may be full.
            file.write(letter)

    def _since_last_call(self) -> bytes:
        with suppress(FileNotFoundError):
            return self._turns.read_bytes()
        return b""


class Conversations:
    """The conversations of one harness process, which may run at once or one after another."""

    def __init__(
        self,
        profile: Profile,
        owner: str | None,
        home: str | None,
        host: str | None,
        via: str | None = None,
    ) -> None:
        self.profile = profile
        self.harness = find_harness()
        restore_environment(self.harness)
        self.tool_options: dict[str, Any] = {"guard": False}
        self._named_owner = owner or os.environ.get("SVA_OWNER")
        self._home, self._host, self._via = home, host, via
        self.client = AsyncClient(home=home, host=host, via=via)
        self._local = Home(None if self.client.host else home)
        self._local.create()
        self._folder = self._local.path / "harnesses"
        self._by_owner: dict[str, Conversation] = {}

    def begin(self, conversation_id: str, moved_from: str | None) -> None:
        """Record the new conversation's id. Most harnesses give it only to hooks, not to MCP."""
        if moved_from:
            self._move(moved_from, conversation_id)
        owners.remember(self._folder / "current", repr(tuple(self.harness)), conversation_id)

    @property
    def has_moved_away(self) -> bool:
        """Whether this harness's conversation now goes on in another process."""
        return self._current_id() == _MOVED_AWAY

    def get(
        self,
        conversation_id: str | None = None,
        agent_id: str | None = None,
        cwd: str | None = None,
    ) -> Conversation:
        """By default, this harness's newest conversation. `cwd` is where its shell starts."""
        owner = self._owner(conversation_id)
        if agent_id:
            if not (file := self._subagent_file(owner, agent_id)).exists():
                with owners.locked(file.parent):
                    owners.prune(file.parent)
                    file.write_text(agent_id)
            owner = owners.of_subagent(owner, agent_id)
        if owner not in self._by_owner:
            self._by_owner[owner] = self._open(owner, cwd)
        return self._by_owner[owner]

    def note_call(self, call_id: str, agent_id: str, cwd: str | None) -> None:
        """Tell the server which subagent is about to make this call."""
        owners.remember(self._folder / "calls", call_id, json.dumps([agent_id, cwd]))

    def of_call(self, meta: Mapping[str, object]) -> Conversation:
        """The conversation that a call with this `_meta` comes from."""
        call_id = meta.get(self.profile.call_id_key or "")
        if isinstance(call_id, str) and (note := owners.recall(self._folder / "calls", call_id)):
            return self.get(None, *json.loads(note))
        return self.get()

    def subagents(self, conversation_id: str | None) -> dict[str, Conversation]:
        """The subagents of this conversation that may have jobs, by their ids."""
        pattern = f"{owners.digest(self._owner(conversation_id))}.*"
        with owners.locked(folder := self._folder / "subagents"):
            ids = [file.read_text() for file in folder.glob(pattern)]
        return {each: self.get(conversation_id, each) for each in ids if each}

    def forget_subagent(self, conversation_id: str | None, agent_id: str) -> None:
        file = self._subagent_file(self._owner(conversation_id), agent_id)
        with owners.locked(file.parent):
            file.unlink(missing_ok=True)

    def _subagent_file(self, parent: str, agent_id: str) -> Path:
        return self._folder / "subagents" / f"{owners.digest(parent)}.{owners.digest(agent_id)}"

    def _current_id(self) -> str | None:
        return owners.recall(self._folder / "current", repr(tuple(self.harness)))

    def _first_id(self, conversation_id: str) -> str:
        return owners.recall(self._folder / "moved", conversation_id) or conversation_id

    def _owner(self, conversation_id: str | None) -> str:
        if self._named_owner:
            return self._named_owner
        if not conversation_id and self.profile.name:
            conversation_id = self._current_id()
        if conversation_id:
            return owners.of_conversation(self._first_id(conversation_id))
        return self._slot

    def _move(self, old_id: str, new_id: str) -> None:
        """Keep the owner. The old process may live on, but nobody would read what it is told."""
        with owners.locked(self._folder / "moving"):  # Two hooks are told of each move.
            if self._first_id(new_id) == new_id:
                owners.remember(self._folder / "moved", new_id, self._first_id(old_id))
                owners.replace_notes(self._folder / "current", old_id, _MOVED_AWAY)
                for each in self.get(new_id), *self.subagents(new_id).values():
                    each.dismiss_waiter()
                    self._inherit_calls(each)

    def _inherit_calls(self, conversation: Conversation) -> None:
        """Without this, both the hook and the harness would report a background command."""
        from supervisord_agent_client.protocol.conversation import InheritCalls  # Rarely needed.

        if not self.client.host:
            with suppress(SvaError), Client(conversation.client.owner, home=self._home) as sva:
                sva._request(InheritCalls(self.harness.pid))

    def _open(self, owner: str, cwd: str | None) -> Conversation:
        # On a host this path means nothing, and in a sandbox it would become the workspace.
        if self.client.host or self.tool_options.get("sandbox"):
            cwd = None
        job_env = {} if self.client.host else {"SVA_HOME": str(self._local)}
        if self.profile.name:
            # Not SVA_OWNER, or a harness that the job starts would take this one's results.
            job_env["SVA_JOB_OWNER"] = owner
        return Conversation(
            self.client.for_owner(owner),
            self._folder / "notes",
            cwd=cwd,
            extra_env=job_env,
            is_woken=self.profile.is_woken,
            **self.tool_options,
        )

    def surely_has_no_jobs(self, conversation: Conversation) -> bool:
        """Whether no job is unfinished or unread. This quick check starts no daemon or login."""
        if self.client.host:
            return False
        owner, home = conversation.client.owner, self._local.path
        with suppress(SvaError), Client(owner, home=home, autostart=False, patience=2) as sva:
            if not sva.daemon_listens():
                return not self._local.database.exists()
            # In this order, so that a job which ends in between is found. Unlike the inbox, this
            # list has the results that are held back for a caller's receipt.
            unfinished = sva.list(UNFINISHED_STATES, limit=1, without_usage=True)
            return not (unfinished or sva.list(unread=True, limit=1))
        return False

    @cached_property
    def _slot(self) -> str:
        def has_work(slot: str) -> bool:
            try:
                with Client(slot, home=self._home, host=self._host, via=self._via) as sva:
                    return bool(sva.list(UNFINISHED_STATES, limit=1) or sva.peek_inbox(0).total)
            except SvaError:
                return False  # The first tool call will report the error.

        # Add this machine's name, since others may use the same host from the same path.
        place = f"{os.uname().nodename if self.client.host else ''}:{os.getcwd()}"
        return owners.claim_owner(self._folder / "seats", self.harness, place, has_work)
