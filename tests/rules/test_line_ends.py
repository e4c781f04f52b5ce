import os

import pytest

from supervisord_agent.rules.line_ends import for_bash
from supervisord_agent_client import AsyncClient
from supervisord_agent_client.tools import AgentTools


@pytest.mark.parametrize(
    ("script", "run"),
    [
        (b"touch a\r\ntouch b", b"touch a\ntouch b"),
        (b"touch a\r", b"touch a"),
        (b"touch a\r\ntouch b\r\nls\n", b"touch a\ntouch b\nls\n"),
        (b"\ntouch a \\\r\n b\r\n\r\n", b"\ntouch a \\\n b\n\n"),
        (b"# don't\r\ntouch a # won't\r\n", b"# don't\ntouch a # won't\n"),
        (b"cat >a <<'EOF'\r\nit's\r\nEOF\r\n", b"cat >a <<'EOF'\nit's\nEOF\n"),
        (b"echo 'a\r\nb' \\' $'\\'' >c\r\n", b"echo 'a\nb' \\' $'\\'' >c\n"),
        (b"echo 1%\r2% >a\r\n", b"echo 1%\r2% >a\n"),
    ],
)
def test_crlf_line_ends_become_lf(script, run):
    assert for_bash(script) == run


@pytest.mark.parametrize(
    "script",
    [
        b"printf 'GET / HTTP/1.0\r\n\r\n' | nc localhost 80",
        b'printf "a\\"\r\n" >b',
        b"cat >a.bat <<EOF\necho hi\r\nEOF\n",
        b"tr -d \r <a",
    ],
)
def test_a_cr_that_is_meant_stays(script):
    assert for_bash(script) == script


async def test_no_way_in_makes_a_file_whose_name_ends_in_cr(box, sva):
    def script(name):
        return f"set -o pipefail\r\nmkdir {name}\r\ntouch {name}/x\r\n"

    job = sva.run(script("client"), key="k", wait=None)
    assert (job.ok, job.command) == (True, script("client"))
    assert sva.start(script("client"), key="k").id == job.id
    assert box.cli("run", "-", input=script("cli").encode(), text=False).returncode == 0
    async with AsyncClient(autostart=False) as client:
        tools = AgentTools(client, session=True, shell_wait=40)
        assert (await tools.call("shell", {"command": script("tools")})).job.ok
    made = {name: os.listdir(name) for name in os.listdir()}
    assert made == {"client": ["x"], "cli": ["x"], "tools": ["x"]}


def test_an_argv_is_left_exact(sva):
    assert b"".join(sva.follow(sva.start(["echo", "a\r\n", "b\r"]).id)) == b"a\r\n b\r\n"
