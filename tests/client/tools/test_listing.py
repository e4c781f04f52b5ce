"""After losing its context, one `job_list` tells a model where it is."""

import re

from tests.client.tools.conftest import Agent
from tests.harness import printed


async def test_it_has_the_directory_and_then_what_matters(box, agent, gate, monkeypatch):
    monkeypatch.setenv("HOME", str(box.root))
    session = Agent(agent.client, session=True, shell_wait=40)
    assert (await session("job_list")).text.startswith(f"Your shell is in {box.work}.\n")
    await session("shell", command="mkdir app; cd app")
    await session("shell", command="echo built", name="build")
    await session("shell", command="echo '...F'; echo '1 failed, 3 passed'; false")
    await session("shell", command="sh -c 'exit 3' | tail")
    await session("shell", command="test -e mended || { echo broken; false; }")
    await session("shell", command="touch mended")
    await session("shell", command="test -e mended || { echo broken; false; }")
    printed(await agent.client.start(f"echo 1; echo step 2; {gate}"), "2")
    for number in range(10):
        await session("shell", command=f"ls # {number}")

    text = (await Agent(agent.client, session=True)("job_list")).text
    assert text.startswith(f"Your shell is in {box.work}/app.\n")
    commands = [each.split()[-1] for each in re.findall("Command: `(.*)`", text)]
    assert commands == ["true", "9", "8", "tail", "false", "built"]
    lines = ["step 2", "mended", "mended", "1 failed, 3 passed", "built"]
    assert re.findall("Last line: (.*)", text) == lines
    assert "`sh` failed with exit code 3" in text
    assert len(re.findall(r"It ended \d+ s ago", text)) == 5
