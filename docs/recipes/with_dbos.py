"""A DBOS workflow whose command runs once, however often its step does.

pip install dbos
python with_dbos.py WORKFLOW_ID [COMMAND]
"""

import sys
from uuid import uuid4

from dbos import DBOS, SetWorkflowID

from supervisord_agent_client import Client

sva = Client(owner="dbos")


@DBOS.step()
def new_key():
    """`DBOS.step_id` will not do. It changes in a durable retry, and repeats after a rewind."""
    key = uuid4().hex
    sva.run("true", key=key)  # This job marks the box and the owner that may run the command.
    return key


@DBOS.step(retries_allowed=True)
def run_once(command, key, name=""):
    if not sva.pick_up(key):
        raise RuntimeError(
            "The command was not started here, because it belongs to another box or owner. Give "
            "every executor the same `owner`, and the same `host` or `via`. Then call "
            f"DBOS.rewind_workflow({DBOS.workflow_id!r}, start_step={DBOS.step_id})."
        )
    # A fork copies the saved key. Its own workflow id makes it run the command anew.
    job = sva.run(command, key=f"{DBOS.workflow_id}/{key}/{name}", wait=None)
    sva.ack([job.id])  # If DBOS never saves the result, the key finds it again.
    return f"{job.state}, exit code {job.exit_code}\n{job.tail}"


@DBOS.workflow()
def shell(command):
    return run_once(command, new_key())


if __name__ == "__main__":
    workflow_id, *command = sys.argv[1:]
    DBOS(config={"name": "recipe"})
    DBOS.launch()  # This resumes the workflows that were interrupted.
    if command:
        with SetWorkflowID(workflow_id):
            DBOS.start_workflow(shell, *command)
    print(DBOS.retrieve_workflow(workflow_id).get_result())
    DBOS.destroy()
    sva.close()
