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
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest
from temporalio.client import Client, WorkflowFailureError
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from supervisord_agent_client import AsyncClient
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
