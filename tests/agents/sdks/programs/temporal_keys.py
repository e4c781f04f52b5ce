"""When `run_once` runs a command again, and when it stops one. It runs under pytest."""

import asyncio
import os
from contextlib import suppress
from datetime import timedelta
from uuid import uuid4

import pytest
import pytest_asyncio
from temporalio import activity, workflow
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import EventType
from temporalio.api.workflowservice.v1 import (
    PauseActivityRequest,
    ResetActivityRequest,
    ResetWorkflowExecutionRequest,
    UnpauseActivityRequest,
)
from temporalio.client import Client, WorkflowFailureError
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError
from temporalio.testing import ActivityEnvironment
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from supervisord_agent_client import AsyncClient, Unavailable
from supervisord_agent_client.integrations.temporal import run_once

pytestmark = pytest.mark.asyncio
HOUR = 3600


@workflow.defn
class Steps:
    @workflow.run
    async def run(self, plan: dict) -> list:
        results = plan.get("results", [])
        for _ in range(plan.get("activities", 1)):
            results += await workflow.execute_activity(
                "shell",
                plan,
                activity_id=plan.get("activity_id"),
                start_to_close_timeout=timedelta(seconds=plan.get("seconds", HOUR)),
                heartbeat_timeout=timedelta(seconds=4),
                retry_policy=RetryPolicy(
                    initial_interval=timedelta(seconds=0.1), maximum_attempts=plan.get("tries", 0)
                ),
                cancellation_type=workflow.ActivityCancellationType[
                    plan.get("cancellation", "TRY_CANCEL")
                ],
            )
        if plan.pop("continues", False):
            workflow.continue_as_new(plan | {"results": results})
        return results


@workflow.defn
class GivesUp:
    @workflow.run
    async def run(self, plan: dict) -> None:
        with suppress(ActivityError):
            await Steps().run(plan)
        await workflow.wait_condition(lambda: False)


class Stage:
    """A worker, and a command that prints how many times it has run."""

    def __init__(self, temporal, sva, folder):
        self.temporal, self.sva, self.id = temporal, sva, uuid4().hex
        self.count = f"echo >> {folder}/runs; wc -l < {folder}/runs"
        self.held = f"{self.count}; until [ -e {folder}/go ]; do sleep 0.05; done"
        self.release = (folder / "go").touch
        self.has_started = (folder / "runs").exists
        self.attempts = self.ended_attempts = 0
        self.runs = lambda: len((folder / "runs").read_text())

    @activity.defn
    async def shell(self, plan: dict) -> list:
        self.attempts += 1
        try:
            commands = plan.get("keyed", [["", plan["command"]]])
            jobs = [await run_once(self.sva, command, key=key) for key, command in commands]
        finally:
            self.ended_attempts += 1
        if self.attempts <= plan.get("failures", 0):
            raise ConnectionError
        return [int(job.tail) if job.ok else job.state for job in jobs]

    async def attempts_with(self, *clients):
        """Each attempt runs a command on each of its clients. Returns what the attempts got."""
        got = []

        @activity.defn(name="shell")
        async def shell(plan: dict) -> list:
            got.append([*activity.info().heartbeat_details])
            try:
                for key, client in enumerate(clients[len(got) - 1]):
                    got[-1].append(int((await run_once(client, self.count, key=f"{key}")).tail))
            except ApplicationError as error:
                got[-1].append(error.type)
                if len(got) < len(clients):
                    raise
            finally:
                activity.heartbeat(f"after {len(got)}")
            if len(got) < len(clients):
                raise ConnectionError
            return []

        self.shell = shell
        await self.result(tries=len(clients))
        return got

    def worker(self, temporal=None):
        return Worker(
            temporal or self.temporal,
            task_queue=self.id,
            workflows=[Steps, GivesUp],
            activities=[self.shell],
            workflow_runner=UnsandboxedWorkflowRunner(),
            max_cached_workflows=0,
        )

    async def start(self, temporal=None, **plan):
        start = (temporal or self.temporal).start_workflow
        return await start(
            Steps.run, {"command": self.count} | plan, id=self.id, task_queue=self.id
        )

    async def result(self, temporal=None, **plan):
        async with self.worker(temporal):
            return await (await self.start(temporal, **plan)).result()

    async def start_held(self, **plan):
        run = await self.start(command=self.held, **plan)
        await until(self.has_started)
        return run

    async def states(self):
        return sorted(job.state for job in await self.sva.list())


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.02)


@pytest_asyncio.fixture
async def stage(tmp_path):
    temporal = await Client.connect(os.environ["TEMPORAL_ADDRESS"])
    async with AsyncClient(owner=tmp_path.name) as sva:
        yield Stage(temporal, sva, tmp_path)
        assert await sva.inbox() == []


@pytest_asyncio.fixture(params=["another owner", "OTHER_HOME", "CLONE_HOME"])
async def elsewhere(request, stage):
    if request.param == "another owner":
        yield stage.sva.for_owner("another")
    else:
        async with AsyncClient(stage.sva.owner, home=os.environ[request.param]) as client:
            yield client


async def test_a_retry_elsewhere_fails_and_the_activity_keeps_its_heartbeats(stage, elsewhere):
    got = await stage.attempts_with([stage.sva], [elsewhere], [stage.sva])
    assert got == [[1], ["after 1", "WrongBox"], ["after 2", 1]]
    assert stage.runs() == 1


async def test_each_command_of_an_activity_has_a_box_of_its_own(stage, elsewhere):
    both = [stage.sva, elsewhere]
    got = await stage.attempts_with(both, [stage.sva, stage.sva], both)
    assert got == [[1, 2], ["after 1", 1, "WrongBox"], ["after 2", 1, 2]]


async def test_a_retry_starts_a_command_that_was_claimed_but_not_started(stage, monkeypatch):
    async def fail_once(*_, **__):
        monkeypatch.undo()
        raise Unavailable("The link is down.")

    monkeypatch.setattr(AsyncClient, "start", fail_once)
    assert (await stage.result(tries=2), stage.attempts) == ([1], 2)


async def test_a_claim_is_open_until_its_command_ends_or_is_refused(stage):
    async def claims():
        found = stage.temporal.list_workflows("WorkflowType='sva-claim'")
        return [each.status.name async for each in found if stage.id in (await each.memo())["key"]]

    keyed = [[f"{stage.id}/good", stage.held], [f"{stage.id}/bad", []]]
    async with stage.worker(), asyncio.timeout(60):
        run = await stage.start_held(keyed=keyed, seconds=3, tries=3)
        await until(lambda: stage.attempts > 1)  # The claim has outlasted an attempt.
        assert await claims() == ["RUNNING"]
        stage.release()
        with pytest.raises(WorkflowFailureError):
            await run.result()
        while await claims() != ["TERMINATED"] * 2:  # noqa: ASYNC110
            await asyncio.sleep(0.1)


async def test_a_unit_test_needs_no_server(stage):
    assert (await ActivityEnvironment().run(run_once, stage.sva, "true")).ok


async def test_an_activity_id_can_be_used_again(stage):
    assert await stage.result(activities=2, activity_id="same", failures=1) == [1, 2]


@pytest.mark.parametrize("action", ["pause", "reset"])
async def test_an_activity_that_is_paused_or_reset_keeps_its_command(stage, action):
    service = stage.temporal.workflow_service
    which = {
        "namespace": "default",
        "execution": WorkflowExecution(workflow_id=stage.id),
        "id": "1",
    }
    async with stage.worker():
        run = await stage.start_held()
        if action == "pause":
            await service.pause_activity(PauseActivityRequest(**which))
            await until(lambda: stage.ended_attempts)
            await service.unpause_activity(UnpauseActivityRequest(**which, reset_attempts=True))
        else:
            await service.reset_activity(ResetActivityRequest(**which, reset_heartbeat=True))
        await until(lambda: stage.attempts > 1)
        stage.release()
        assert await run.result() == [1]


async def test_a_retried_activity_gets_the_first_results(stage):
    keyed = [["first", stage.count], ["second", stage.count]]
    assert await stage.result(keyed=keyed, failures=1) == [1, 2]
    assert stage.attempts == 2


async def test_each_activity_runs_also_after_continue_as_new(stage):
    assert await stage.result(activities=2, continues=True) == [1, 2, 3, 4]


async def test_a_workflow_id_can_be_used_again_and_in_another_namespace(stage):
    other = await Client.connect(os.environ["TEMPORAL_ADDRESS"], namespace="other")
    assert [await stage.result(each) for each in (None, None, other)] == [[1], [2], [3]]


async def test_two_commands_with_one_key_fail_without_a_retry(stage):
    with pytest.raises(WorkflowFailureError) as failure:
        await stage.result(keyed=[["", stage.count], ["", "true"]], tries=2)
    assert (failure.value.cause.cause.type, stage.attempts) == ("KeyConflict", 1)


async def test_an_activity_with_no_workflow_has_a_key_too(stage):
    async with stage.worker():
        for runs in (1, 2):
            assert await stage.temporal.execute_activity(
                "shell",
                {"command": stage.count, "failures": 1},
                id=stage.id,
                task_queue=stage.id,
                start_to_close_timeout=timedelta(hours=1),
            ) == [runs]


async def test_heartbeats_keep_one_attempt_alive(stage):
    assert await stage.result(command=f"sleep 6; {stage.count}") == [1]
    assert stage.attempts == 1


async def test_an_attempt_that_times_out_leaves_the_command_to_the_next(stage):
    async with stage.worker():
        run = await stage.start_held(seconds=2)
        await until(lambda: stage.ended_attempts)
        stage.release()
        assert await run.result() == [1]


async def test_a_command_that_outlasts_the_last_attempt_is_acknowledged(stage):
    async with stage.worker():
        plan = {"command": stage.held, "seconds": 2, "tries": 1}
        await stage.temporal.start_workflow(GivesUp.run, plan, id=stage.id, task_queue=stage.id)
        await until(lambda: stage.ended_attempts)
        stage.release()
        async with asyncio.timeout(60):
            while await stage.states() != ["succeeded"] or await stage.sva.inbox():  # noqa: ASYNC110
                await asyncio.sleep(0.02)


async def test_a_worker_that_shuts_down_leaves_the_command_to_the_next(stage):
    async with stage.worker():
        run = await stage.start_held()
    async with stage.worker():
        stage.release()
        assert await run.result() == [1]
    assert stage.attempts == 2


@pytest.mark.parametrize("cancellation", ["TRY_CANCEL", "WAIT_CANCELLATION_COMPLETED"])
async def test_cancelling_the_workflow_stops_the_command(stage, cancellation):
    async with stage.worker():
        await (await stage.start_held(cancellation=cancellation)).cancel()
        await until(lambda: stage.ended_attempts)
    assert await stage.states() == ["cancelled"]


async def test_terminating_the_workflow_stops_the_command(stage):
    async with stage.worker():
        await (await stage.start_held()).terminate()
        await until(lambda: stage.ended_attempts)
    assert await stage.states() == ["cancelled"]


async def test_a_reset_stops_the_command_and_runs_it_anew(stage):
    async with stage.worker():
        run = await stage.start_held()
        first_task = next(
            event.event_id
            for event in (await run.fetch_history()).events
            if event.event_type == EventType.EVENT_TYPE_WORKFLOW_TASK_COMPLETED
        )
        reset = ResetWorkflowExecutionRequest(
            namespace="default",
            workflow_execution=WorkflowExecution(workflow_id=stage.id),
            workflow_task_finish_event_id=first_task,
            request_id=uuid4().hex,
        )
        await stage.temporal.workflow_service.reset_workflow_execution(reset)
        await until(lambda: stage.ended_attempts)
        stage.release()
        assert await stage.temporal.get_workflow_handle(stage.id).result() == [2]
    assert await stage.states() == ["cancelled", "succeeded"]
