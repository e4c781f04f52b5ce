"""What a model hears of its servers without looking, and how it replaces one."""

import re
from itertools import count

import pytest

from tests.client.tools.conftest import Agent
from tests.harness import printed


@pytest.fixture
async def after_logging(agent):
    """What the next result says once the service has logged these lines."""
    ready, numbers = {"log": "up"}, count()
    command = "echo 'Error: no cache at start'; echo up; cat"
    job = (await agent("shell", command=command, service=True, name="web", ready=ready)).job

    async def log(*lines):
        await agent.client.send(job.id, "\n".join([*lines, end := f"end {next(numbers)}", ""]))
        printed(job, end)
        result = await Agent(agent.client)("job_list")
        return re.findall("The server web has logged(?:, after other errors)?: (.*)", result.text)

    return log


async def test_a_new_error_is_told_once_and_stays_unread(agent, after_logging):
    error = '10:01:02 [vite] Internal server error: Failed to resolve import "./a" from "App.jsx".'
    assert await after_logging("GET / 200") == []
    assert await after_logging(error, "  Plugin: vite:import-analysis") == [error]
    assert await after_logging("GET / 200") == []
    assert await after_logging(error.replace("10:01", "11:59")) == []
    assert await after_logging(other := error.replace("./a", "./b")) == [other]
    assert error in (await agent("job_output", job_id="web")).text


async def test_a_traceback_is_told_by_its_cause(after_logging):
    lines = ["Traceback (most recent call last):", '  File "a.py", line 1', "KeyError: 'user'"]
    assert await after_logging(*lines) == ["KeyError: 'user'"]


async def test_routine_errors_do_not_repeat(after_logging):
    assert await after_logging("Error: no cache at start") == []
    told = [
        await after_logging(f"ERROR no user '{name}' in request 7f3a{name}{name}")
        for name in "abcde"
    ]
    assert list(map(len, told)) == [1, 1, 1, 0, 0]


async def test_a_builds_errors_wait_for_its_result(agent, hasty, gate):
    job = (await hasty("shell", command=f"{gate}; echo 'error: x'; flock . flock . :")).job
    gate.open()
    printed(job, "error")
    assert "has logged" not in (await agent("shell", command="true")).text


async def test_another_command_replaces_the_models_own_service(agent, sva):
    web = {"service": True, "name": "web", "ready": {"log": "port"}}
    old = (await agent("shell", command="echo port 1; cat", **web)).job
    new = await agent("shell", command="echo port 2; cat", **web)
    assert (new.job.ready, sva.get(old.id).state) == (True, "cancelled")
    assert f"It replaces job {old.id}" in new.text
    assert "<task_notification>" not in new.text + (await agent("job_list")).text


async def test_a_service_that_a_person_keeps_up_is_not_replaced(agent, sva):
    theirs = sva.start("sleep 999", service=True, name="db")
    assert (await agent("shell", command="cat", service=True, name="db")).is_error
    assert sva.get(theirs.id).state == "running"


async def test_errors_are_told_as_servers_write_them(after_logging):
    for line in [
        '{"level":"error","msg":"db down"}',
        'time=12 level=error msg="queue down"',
        "Module not found: Can't resolve './x'",
        "Failed to compile.",
        "NoMethodError (undefined method `x' for nil):",
        *(f"NameError: name '{name}' is not defined" for name in "abcd"),
    ]:
        assert await after_logging(line, "GET /favicon.ico 404 not found") == [line]
