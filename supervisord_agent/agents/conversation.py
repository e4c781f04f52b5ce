"""The owner, client and state that the MCP server and the hooks of one harness share."""

import os
from typing import Any

from supervisord_agent.settings import load_settings
from supervisord_agent_client import AsyncClient, Client, SvaError
from supervisord_agent_client.home import Home
from supervisord_agent_client.records import UNFINISHED_STATES
from supervisord_agent_client.tools import AgentTools

from .harness_process import find_harness, restore_environment
from .owners import claim_owner
from .shared_state import SharedState


class Conversation:
    def __init__(self, owner: str | None, home: str | None, host: str | None) -> None:
        self.harness = find_harness()
        restore_environment(self.harness)
        client = AsyncClient(home=home, host=host)
        local = Home(None if client.host else home)
        local.create()
        folder = local.path / "harnesses"
        self._job_env = {} if client.host else {"SVA_HOME": str(local)}

        def has_work(slot: str) -> bool:
            try:
                with Client(slot, home=home, host=host) as sva:
                    return bool(sva.list(UNFINISHED_STATES, limit=1) or sva.inbox())
            except SvaError:
                return False  # The first tool call will report the error.

        # Add this machine's name, since others may use the same host from the same path.
        place = f"{os.uname().nodename if client.host else ''}:{os.getcwd()}"
        owner = owner or os.environ.get("SVA_OWNER")
        client.owner = owner or claim_owner(folder / "seats", self.harness, place, has_work)
        self.client = client
        self.shared = SharedState(folder / "notes", f"{client.host}:{client.owner}")
        self._positions = SharedState(folder / "positions", f"{client.host}:{client.owner}")

    def tools(self, **options: Any) -> AgentTools:
        return AgentTools(
            self.client,
            extra_env=self._job_env,
            prompts=self.shared,
            positions=self._positions,
            mask_secrets=load_settings().mask_secrets,
            **options,
        )
