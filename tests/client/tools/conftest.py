from pathlib import Path

import pytest

from supervisord_agent_client import AsyncClient
from supervisord_agent_client.tools import AgentTools


def write(name, text):
    Path(name).write_text(text)


class Agent:
    """Calls tools as a harness would: it acknowledges each result that it has been given."""

    def __init__(self, client, **options):
        self.client = client
        self.tools = AgentTools(client, **options)

    async def __call__(self, tool, **arguments):
        result = await self.tools.call(tool, arguments)
        await self.tools.acknowledge(result.endings)
        return result


@pytest.fixture
async def agent(sva):
    """One whose `shell` waits long enough for any quick command, on any machine."""
    async with AsyncClient(autostart=False) as client:
        yield Agent(client, shell_wait=40)


@pytest.fixture
def hasty(agent):
    """The same owner, whose `shell` returns a handle at once."""
    return Agent(agent.client, shell_wait=0.01)
