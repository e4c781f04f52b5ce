from pathlib import Path
from unittest import mock

import pytest

from supervisord_agent_client import AsyncClient
from supervisord_agent_client._client.link import Link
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


async def round_trips_of_each_tool(client):
    """With a session and a key, and with a notification to carry. The link counts them."""
    await client.wait((await client.start("echo unread; false")).id)
    await client.start("read -p 'Name? ' a; seq 9000; read", name="asks", pty=True)
    tools, counts, expect = AgentTools(client, session=True, shell_wait=40), {}, Link._expect

    def counting(link, number):
        expected.append(pending := expect(link, number))
        return pending

    for tool, arguments in {
        "shell": {"command": "seq 9000; cd /"},
        "job_wait": {"job_ids": ["asks"]},
        "job_send": {"job_id": "asks", "input": "Ann"},
        "job_output": {"job_id": "asks", "tail": 2},
        "job_list": {},
        "job_cancel": {"job_id": "asks"},
    }.items():
        expected = []
        with mock.patch.object(Link, "_expect", counting):
            result = await tools.call(tool, arguments, key=tool)
        assert not result.is_error, result.text
        counts[tool] = sum(pending.awaited for pending in expected)
    return counts


@pytest.fixture
async def agent(sva):
    """One whose `shell` waits long enough for any quick command, on any machine."""
    async with AsyncClient(autostart=False) as client:
        yield Agent(client, shell_wait=40)


@pytest.fixture
def hasty(agent):
    """The same owner, whose `shell` returns a handle at once."""
    return Agent(agent.client, shell_wait=0.01)


@pytest.fixture
def user(box, monkeypatch):
    """The folder that holds the user's login files."""
    (folder := box.root / "user").mkdir()
    monkeypatch.setenv("HOME", str(folder))
    return folder


@pytest.fixture
def new_agent(agent, user):
    return lambda **options: Agent(agent.client, **{"shell_wait": 40, "session": True} | options)


@pytest.fixture
def shell(new_agent):
    agent = new_agent()
    return lambda command, **arguments: agent("shell", command=command, **arguments)


def said(result):
    return result.structured["tail"]


def remarks(result):
    return result.structured["message"].partition(" s.")[2].strip()
