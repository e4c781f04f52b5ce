"""The owners, clients and state that the MCP server and the hooks of one harness share."""

import os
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
from .shared_state import SharedState


class Conversation:
    def __init__(self, client: AsyncClient, folder: Path, **tool_options: Any) -> None:
        key = f"{client.host}:{client.owner}"
        self.client = client
        self.notes = SharedState(folder / "notes", key)
        positions = SharedState(folder / "positions", key)
        self.tools = AgentTools(client, prompts=self.notes, positions=positions, **tool_options)

    @property
    def wakes(self) -> int:
        """How often the model has been woken since it last called a tool."""
        return self.notes.get("wakes") or 0

    @property
    def turn_has_ended(self) -> bool:
        """Whether the model's turn has ended, and it has called no tool since."""
        return bool(self.notes.get("resting"))

    def note_tool_call(self) -> None:
        if self.turn_has_ended or self.wakes:
            self.notes["resting"] = self.notes["wakes"] = 0

    def note_end_of_turn(self) -> None:
        self.notes["resting"] = 1

    def note_wake(self) -> None:
        self.notes["wakes"] = self.wakes + 1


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
            self._folder,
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
