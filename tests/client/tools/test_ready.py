"""`shell` with `ready`, when the server does not get the port that the model expects."""

import asyncio
import os
import socket
import sys

import pytest

from .conftest import Agent, write

pytestmark = pytest.mark.slow

SERVER = """
import socket, sys, time
first = socket.create_server(("127.0.0.1", 0))
print(first.getsockname()[1])
if sys.argv[1:]:
    end = time.monotonic() + 6
    while time.monotonic() < end: pass
    main = socket.create_server(("127.0.0.1", int(sys.argv[1])))
time.sleep(999)
"""


async def start(agent, command, port):
    write("server.py", SERVER)
    patient = Agent(agent.client, max_wait="1h")
    call = patient("shell", command=command, service=True, name="web", ready={"port": port})
    return await asyncio.wait_for(call, 50)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


async def test_a_server_that_moved_because_its_port_is_taken_is_reported_early(agent):
    with socket.create_server(("127.0.0.1", 0)) as old:
        result = await start(agent, f"{sys.executable} server.py", old.getsockname()[1])
    assert "NOT READY" in result.text
    assert f"(PID {os.getpid()}), which is older than this job." in result.text
    assert result.job.state == "running"


async def test_a_server_that_settled_on_another_port_is_reported_early(agent):
    result = await start(agent, f"{sys.executable} server.py", port := free_port())
    assert f"listens on port {port} (it has {result.job.tail.strip()})." in result.text


@pytest.mark.parametrize(
    "command", ["{python} server.py {port}", "sleep 6; {python} {http} {port}"]
)
async def test_a_server_that_is_slow_or_works_behind_a_debug_port_is_awaited(agent, command):
    port, http = free_port(), "-m http.server --bind 127.0.0.1"
    write("run.sh", command.format(python=sys.executable, http=http, port=port))
    assert (await start(agent, "bash run.sh", port)).job.ready
