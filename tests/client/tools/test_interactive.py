"""Servers, prompts, screens and result files, through the agent tools."""

import asyncio
import socket
import sys
import urllib.request

from tests.client.tools.conftest import Agent
from tests.harness import printed


async def test_a_repl_and_pdb_keep_their_state_when_the_daemon_is_killed(agent, box, gate):
    (box.work / "bug.py").write_text("def half(n):\n    return n // 2\n\nhalf(14)\n")
    for name, arguments, prompt in (("repl", "-q", ">>>"), ("pdb", "-m pdb bug.py", "(Pdb)")):
        started = await agent("shell", command=f"{sys.executable} {arguments}", pty=True, name=name)
        assert f"WAITING FOR INPUT at '{prompt}" in started.text
        assert "job_send" in started.text

    async def say(name, text):
        result = await agent("job_send", job_id=name, input=text)
        assert not result.is_error, result.text
        return result.structured["tail"]

    assert await say("repl", "answer = 6 * 7") == "answer = 6 * 7\n>>> "
    await say("pdb", "break half")
    assert "bug.py(2)half()" in await say("pdb", "continue")

    box.restart_daemon()

    assert await say("repl", "answer") == "answer\n42\n>>> "
    assert await say("pdb", "p n") == "p n\n14\n(Pdb) "
    slow = "import time; time.sleep(1); print('late', answer)"
    assert (await say("repl", slow)).endswith("\nlate 42\n>>> ")
    assert "will end by itself" in (await agent("job_wait")).text

    hasty = Agent(agent.client, shell_wait=0.01)
    held = f"import os; _ = os.system('{gate}'); print('going', 'under'); time.sleep(999)"
    await hasty("job_send", job_id="repl", input=held)
    gate.open()  # Only now, because a line that the reply has shown is no match for `until`.
    waited = await agent("job_wait", job_ids=["repl"], until="going under")
    assert "That line matches" in waited.text
    assert "KeyboardInterrupt" in (await agent("job_send", job_id="repl", keys=["ctrl-c"])).text
    await say("repl", "pass")  # Keeps the interrupt out of Python's exit status.
    assert (await agent("job_send", job_id="repl", keys=["ctrl-d"])).job.ok
    too_late = await agent("job_send", job_id="repl", input="1")
    assert too_late.is_error
    assert "Nothing was sent" in too_late.text
    assert (await agent("job_send", job_id="pdb", keys=["any"])).is_error


async def test_a_prompt_wakes_job_wait_once(agent, hasty, gate):
    command = f"{gate}; read -p 'Proceed? ' answer; read silent; echo $answer $silent"
    job = (await hasty("shell", command=command, pty=True)).job
    waiting = asyncio.create_task(agent("job_wait"))
    gate.open()
    assert "WAITING FOR INPUT at 'Proceed?" in (await waiting).text
    assert await agent.tools.take_news() == []
    assert (await agent("job_send", job_id=job.id, input="yes\n")).job.needs_input
    done = await agent("job_send", job_id=job.id, input="please")
    assert done.job.ok
    assert done.text.endswith("yes please")

    deaf = (await hasty("shell", command="flock . flock . :")).job
    assert "pty=true" in (await agent("job_send", job_id=deaf.id, input="y")).text


async def test_output_behind_a_known_prompt_is_no_new_prompt(agent, gate):
    command = f"({gate}; echo GET /) & read -p 'Press q to quit'"
    job = (await agent("shell", command=command, pty=True)).job
    assert job.needs_input
    gate.open()
    printed(job, "GET /")
    assert await agent.tools.take_news() == []


async def test_a_full_screen_program_reads_as_its_screen(agent, box):
    (box.work / "counter.py").write_text(
        "import curses\n"
        "def main(screen, count=0):\n"
        "    while True:\n"
        "        screen.addstr(2, 4, f'count: {count}')\n"
        "        count += screen.getch() == curses.KEY_UP\n"
        "curses.wrapper(main)\n"
    )
    job = (await agent("shell", command=f"{sys.executable} counter.py", pty=True)).job
    assert job.tail.rstrip() == "\n\n    count: 0"
    pressed = await agent("job_send", job_id=job.id, keys=["up", "up"])
    assert pressed.structured["tail"].rstrip() == "\n\n    count: 2"
    assert "count: 2" in (await agent("job_output", job_id=job.id)).text


async def test_a_service_is_awaited_started_once_and_its_death_is_told(agent):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = f"exec {sys.executable} -m http.server --bind 127.0.0.1 {port}"
    web = {"command": command, "service": True, "name": "web", "ready": {"port": port}}
    started = await agent("shell", **web)
    assert "is READY and running as a service" in started.text
    assert started.job.timeout is None
    (await asyncio.to_thread(urllib.request.urlopen, f"http://127.0.0.1:{port}/")).close()
    assert (await agent("shell", **web)).job.id == started.job.id
    assert f"listening on port {port}" in (await agent("job_list")).text
    assert "will end by itself" in (await agent("job_wait")).text

    rival = await agent("shell", **web | {"name": "rival", "command": f"{command} # again"})
    assert rival.job.state == "failed"
    assert "Address already in use" in rival.text
    assert "another command or directory" in (await agent("shell", **web, cwd="/usr")).text
    signs = {"log": "listening", "fail": "^error"}
    stuck = await agent(
        "shell", command="echo error; tail -f /dev/null", service=True, name="api", ready=signs
    )
    assert "NOT READY" in stuck.text
    assert "name" in (await agent("shell", command=command + " #", service=True)).text

    await agent.client.signal("web", "KILL")
    await agent.client.wait("web")
    assert "<name>web</name>\n<status>failed</status>" in (await agent("job_list")).text


async def test_input_that_nobody_reads_does_not_hold_the_call(agent, hasty, gate, monkeypatch):
    job = (await hasty("shell", command=f"stty raw -echo; echo deaf; {gate}", pty=True)).job
    printed(job, "deaf")
    monkeypatch.setattr("supervisord_agent_client.tools._toolbox._OVERTIME", 0.5)
    capped = Agent(agent.client, max_wait=0.1)
    assert "took too long" in (await capped("job_send", job_id=job.id, input="x" * 400_000)).text


async def test_result_files_are_named(agent, hasty, gate):
    command = 'echo 12345 > "$SVA_ARTIFACTS/report.txt"'
    assert "report.txt (6 bytes)" in (await agent("shell", command=command)).text
    job = (await hasty("shell", command=f"{gate}; {command}")).job
    gate.open()
    await agent.client.wait(job.id)
    assert "report.txt (6 bytes)" in (await agent("job_list")).structured["notifications"][0]
