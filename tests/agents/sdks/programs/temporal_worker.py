"""A Temporal worker that exits once its one workflow has a result.

python temporal_worker.py plain|sva WORKFLOW_ID [COMMAND]

The workflow with the id `local` uses a local activity.
"""

import asyncio
import os
import sys
from datetime import timedelta
from subprocess import PIPE

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from supervisord_agent_client import AsyncClient
from supervisord_agent_client.integrations.temporal import run_once

BACKEND, WORKFLOW_ID, *COMMAND = sys.argv[1:]
sva = AsyncClient(owner=WORKFLOW_ID)


@activity.defn(name="shell")
async def with_sva(command: str) -> str:
    job = await run_once(sva, command)
    return f"{job.state}, exit code {job.exit_code}\n{job.tail}"


@activity.defn(name="shell")
async def with_subprocess(command: str) -> str:
    bash = await asyncio.create_subprocess_exec("bash", "-c", command, stdout=PIPE)
    output = asyncio.create_task(bash.communicate())
    while not output.done():
        activity.heartbeat()
        await asyncio.wait([output], timeout=1)
    return f"exit code {bash.returncode}\n{output.result()[0].decode()}"


@workflow.defn
class Shell:
    @workflow.run
    async def run(self, command: str) -> str:
        if WORKFLOW_ID == "local":
            return await workflow.execute_local_activity(
                "shell", command, start_to_close_timeout=timedelta(hours=1)
            )
        return await workflow.execute_activity(
            "shell",
            command,
            start_to_close_timeout=timedelta(hours=1),
            heartbeat_timeout=timedelta(seconds=10),
        )


async def main():
    temporal = await Client.connect(os.environ["TEMPORAL_ADDRESS"])
    worker = Worker(
        temporal,
        task_queue=WORKFLOW_ID,
        workflows=[Shell],
        activities=[with_sva if BACKEND == "sva" else with_subprocess],
        workflow_runner=UnsandboxedWorkflowRunner(),  # The sandbox would run this file again.
        max_cached_workflows=0,  # Or the server would first wait for the worker that was killed.
    )
    async with sva, worker:
        for command in COMMAND:
            await temporal.start_workflow(
                Shell.run, command, id=WORKFLOW_ID, task_queue=WORKFLOW_ID
            )
        print(await temporal.get_workflow_handle(WORKFLOW_ID).result())


asyncio.run(main())
