"""When the DBOS recipe runs a command again, and when it must not. It runs under pytest."""

import time

import pytest
from dbos import DBOS, SetWorkflowID, error
from with_dbos import new_key, run_once, shell, sva

KEY_STEP, COMMAND_STEP = 1, 2
attempts = []


@pytest.fixture(scope="module", autouse=True)
def engine():
    DBOS(config={"name": "keys"})
    DBOS.launch()
    yield
    DBOS.destroy()
    sva.close()


@pytest.fixture
def count(tmp_path):
    """A command that prints how many times it has run."""
    yield f"echo >> {tmp_path}/runs; wc -l < {tmp_path}/runs"
    assert sva.inbox() == []


def run_number(result):
    return int(result.split()[-1])


def fail_at_first(command, key):
    attempts.append(run_once(command, key))
    if len(attempts) == 1:
        raise ConnectionError
    return attempts[-1]


@DBOS.workflow()
def retried(command, durably):
    options = {"retries_allowed": True, "interval_seconds": 0.01, "durable_retries": durably}
    return DBOS.run_step(options, fail_at_first, command, new_key())


@DBOS.step()
def two_commands(command, key):
    return [run_once(command, key, part) for part in ("first", "second")]


@DBOS.workflow()
def four_commands(command):
    apart = [run_once(command, new_key()) for _ in range(2)]
    return apart + two_commands(command, new_key())


@pytest.mark.parametrize("durably", [False, True])
def test_a_retried_step_gets_the_first_result(count, durably):
    attempts.clear()
    retried(count, durably)
    assert [run_number(each) for each in attempts] == [1, 1]


def test_each_command_of_a_workflow_or_a_step_runs(count):
    assert [run_number(each) for each in four_commands(count)] == [1, 2, 3, 4]


def test_another_owner_does_not_run_the_command(count, tmp_path, monkeypatch):
    first = DBOS.start_workflow(shell, count)
    first.get_result()
    with monkeypatch.context() as patch:
        patch.setattr(sva, "owner", "another")
        with pytest.raises(error.DBOSMaxStepRetriesExceeded):
            DBOS.rewind_workflow(first.workflow_id, start_step=COMMAND_STEP).get_result()
    again = DBOS.rewind_workflow(first.workflow_id, start_step=COMMAND_STEP)
    assert run_number(again.get_result()) == 1
    assert (tmp_path / "runs").read_text() == "\n"


def test_a_fork_runs_the_command_anew(count):
    first = DBOS.start_workflow(shell, count)
    first.get_result()
    assert run_number(DBOS.fork_workflow(first.workflow_id, COMMAND_STEP).get_result()) == 2


@pytest.mark.parametrize(("step", "runs"), [(KEY_STEP, 2), (COMMAND_STEP, 1)])
def test_a_rewind_runs_the_command_anew_if_it_drops_the_key(count, step, runs):
    first = DBOS.start_workflow(shell, count)
    first.get_result()
    assert run_number(DBOS.rewind_workflow(first.workflow_id, start_step=step).get_result()) == runs


def test_the_id_of_a_deleted_workflow_can_be_used_again(count):
    for runs in (1, 2):
        with SetWorkflowID("reused"):
            assert run_number(shell(count)) == runs
        DBOS.delete_workflow("reused")


def test_a_cancel_leaves_the_command_running_for_a_resume(count, tmp_path):
    held = f"{count}; until [ -e {tmp_path}/go ]; do sleep 0.05; done"
    first = DBOS.start_workflow(shell, held)
    while not (tmp_path / "runs").exists():
        time.sleep(0.01)
    DBOS.cancel_workflow(first.workflow_id)
    resumed = DBOS.resume_workflow(first.workflow_id)
    (tmp_path / "go").touch()
    assert resumed.get_result().split() == ["succeeded,", "exit", "code", "0", "1"]
