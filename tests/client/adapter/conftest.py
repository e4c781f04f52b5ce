import pytest

from supervisord_agent_client import AsyncClient


@pytest.fixture
async def client(sva):
    async with AsyncClient(autostart=False) as client:
        yield client
