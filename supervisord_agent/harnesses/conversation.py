"""The owners, clients and state that the MCP server and the hooks of one harness share."""

import fcntl
import hashlib
import os
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from supervisord_agent.settings import load_settings
from supervisord_agent_client import AsyncClient, Client, SvaError
from supervisord_agent_client.home import Home
from supervisord_agent_client.protocol.records import UNFINISHED_STATES
from supervisord_agent_client.tools import AgentTools

from . import owners
from .harness_process import find_harness, restore_environment
from .profiles import Profile

_END_OF_TURN, _WAKE = b"e", b"w"


class Conversation:
    def __init__(self, client: AsyncClient, folder: Path, **tool_options: Any) -> None:
        self.client = client
        self.tools = AgentTools(client, **tool_options)
        with owners.locked(folder):
            owners.prune(folder, owners.is_locked)
        name = hashlib.sha256(os.fsencode(f"{client.host}:{client.owner}")).hexdigest()[:24]
        self._turns = folder / f"{name}.turns"
        """A letter for each thing that has happened since the model last called a tool."""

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

    def try_lock_waiter(self) -> bool:
        """Return False if another hook is waiting. The lock is held until this process exits."""
        with owners.locked(self._turns.parent):
            return owners.lock_until_exit(self._turns.with_suffix(".lock"), fcntl.LOCK_EX)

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
        self, profile: Profile, owner: str | None, home: str | None, host: str | None
    ) -> None:
        self.profile = profile
        self.harness = find_harness()
        restore_environment(self.harness)
        self.tool_options: dict[str, Any] = {"guard": False}
        self._named_owner = owner or os.environ.get("SVA_OWNER")
        self._home, self._host = home, host
        self.client = AsyncClient(home=home, host=host)
        self._local = Home(None if self.client.host else home)
        self._local.create()
        self._folder = self._local.path / "harnesses"
        self._by_owner: dict[str, Conversation] = {}

    def begin(self, conversation_id: str) -> None:
        """Record the new conversation's id. Most harnesses give it only to hooks, not to MCP."""
        owners.announce(self._folder / "current", self.harness, conversation_id)

    def get(self, conversation_id: str | None = None) -> Conversation:
        """By default, the one that this harness began last."""
        if not conversation_id and self.profile.name:
            conversation_id = owners.announced(self._folder / "current", self.harness)
        owner = self._named_owner or (
            owners.of_conversation(conversation_id) if conversation_id else self._slot
        )
        if owner not in self._by_owner:
            self._by_owner[owner] = self._open(owner)
        return self._by_owner[owner]

    def _open(self, owner: str) -> Conversation:
        job_env = {} if self.client.host else {"SVA_HOME": str(self._local)}
        if self.profile.name:
            # Not SVA_OWNER, or a harness that the job starts would take this one's results.
            job_env["SVA_JOB_OWNER"] = owner
        return Conversation(
            self.client.for_owner(owner),
            self._folder / "notes",
            extra_env=job_env,
            mask_secrets=load_settings().mask_secrets,
            is_woken=self.profile.is_woken,
            **self.tool_options,
        )

    @cached_property
    def _slot(self) -> str:
        def has_work(slot: str) -> bool:
            try:
                with Client(slot, home=self._home, host=self._host) as sva:
                    return bool(sva.list(UNFINISHED_STATES, limit=1) or sva.peek_inbox(0).total)
            except SvaError:
                return False  # The first tool call will report the error.

        # Add this machine's name, since others may use the same host from the same path.
        place = f"{os.uname().nodename if self.client.host else ''}:{os.getcwd()}"
        return owners.claim_owner(self._folder / "seats", self.harness, place, has_work)
