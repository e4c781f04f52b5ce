"""What the model waited for counts: the directory and variables that a slow command leaves."""

import pytest

from tests.client.tools.conftest import Agent
from tests.harness import named, until

WHERE = 'echo "${PWD##*/} ${VENV-system}"'


@pytest.fixture
async def model(box, agent, monkeypatch):
    monkeypatch.setenv("HOME", str(box.root))
    session = Agent(agent.client, session=True, shell_wait=40)
    await session("shell", command="mkdir -p app/sub docs")
    return session


@pytest.fixture
def in_background(model):
    hasty = Agent(model.client, session=True, shell_wait=0.01)
    return lambda command, **arguments: hasty("shell", command=command, **arguments)


@pytest.fixture
async def setup(in_background, gate):
    return (await in_background(f"cd app && export VENV=v && {gate}", name="setup")).job


async def where(model, **arguments):
    return (await model("shell", command=WHERE, **arguments)).job.tail.strip()


async def test_the_session_takes_them_when_the_model_collects_the_job(box, model, setup, gate):
    await model("shell", command="for i in 1 2; do ls; done")
    gate.open()
    await model.client.wait(setup.id)
    box.restart_daemon()
    assert f"The directory is now {box.work}/app." in (await model("job_wait")).text
    assert await where(model) == "app v"
    await model("shell", command="cd ..; unset VENV")
    await model("job_wait", job_ids=["setup"])
    assert await where(model) == "work system"


@pytest.mark.parametrize(
    ("meanwhile", "then"), [("cd docs", "docs system"), ("export VENV=w", "work w")]
)
async def test_not_if_something_else_has_changed_the_session(model, setup, gate, meanwhile, then):
    await model("shell", command=meanwhile)
    gate.open()
    assert "do not carry over" in (await model("job_wait")).text
    assert await where(model) == then


async def test_a_model_that_slept_until_the_notification_has_them(model, setup, gate):
    gate.open()
    await model.client.wait(setup.id)
    ((_, text),) = await Agent(model.client).tools.take_notifications()
    assert "The directory is now" in text
    assert await where(model) == "app v"


async def test_a_notification_between_two_commands_never_moves_the_model(model, setup, gate):
    gate.open()
    await model.client.wait(setup.id)
    assert "do not carry over" in (await model("shell", command="true")).text
    assert await where(model) == "work system"
    await model("job_wait", job_ids=["setup"])
    assert await where(model) == "app v"


async def test_a_cancel_leaves_the_shell_where_a_ctrl_c_would(box, model, setup):
    until(lambda: named("flock"))
    cancelled = await model("job_cancel", job_id="setup")
    assert f"The directory is now {box.work}/app." in cancelled.text
    assert await where(model) == "app v"


async def test_a_shell_that_was_killed_is_said_to_leave_nothing(model, setup):
    await model.client.signal(setup.id, "KILL")
    assert "was not kept" in (await model("job_wait")).text
    assert await where(model) == "work system"


async def test_after_inherits_them_along_a_chain(box, model, setup, in_background, gate):
    await in_background(f"{WHERE}; cd sub", after="setup", name="second")
    await in_background(WHERE, after="second", name="third")
    await in_background(WHERE, after="setup", name="elsewhere", cwd="docs")
    box.restart_daemon()
    gate.open()
    names = ["setup", "second", "third", "elsewhere"]
    tails = [(await model("job_wait", job_ids=[name])).job.tail for name in names]
    assert tails == ["", "app v\n", "sub v\n", "docs v\n"]
    assert await where(model) == "sub v"


async def test_after_inherits_from_a_job_that_has_ended_unread(model, setup, gate):
    gate.open()
    await model.client.wait(setup.id)
    assert await where(model, after="setup") == "app v"
    assert await where(model) == "app v"


async def test_what_was_taken_once_is_not_taken_again_and_stays_in_no_file(
    box, model, in_background, gate
):
    await model("shell", command="cd app")
    await in_background(f"cd sub; export VENV=hunter$((1 + 1)); {gate}", name="setup")
    gate.open()
    await model("job_wait")
    await model("shell", command="cd ..; unset VENV")
    await model("job_cancel", job_id="setup")
    assert await where(model, after="setup") == "app system"
    assert not [file for file in box.home.glob("sessions/*") if b"hunter2" in file.read_bytes()]


async def test_a_job_that_still_waits_for_another_inherits_after_the_collection(
    box, model, setup, in_background, gate
):
    await in_background(f"{(other := box.gate('other'))}", name="other")
    await in_background(WHERE, after=["setup", "other"], name="last")
    gate.open()
    await model("job_wait", job_ids=["setup"])
    other.open()
    assert (await model("job_wait", job_ids=["last"])).job.tail == "app v\n"
