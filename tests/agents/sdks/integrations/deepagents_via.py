from typing import ClassVar

from tests.agents.sdks.integrations import deepagents


class Integration(deepagents.Integration):
    plain_backend = "a stand-in for a provider's backend"
    backends: ClassVar = {"plain": "provider", "sva": "sva-via-provider"}
