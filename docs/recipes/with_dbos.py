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
    return uuid4().hex


@DBOS.step(retries_allowed=True)
def run_once(command, key):
    # A fork copies the saved key. Its own workflow id makes it run the command anew.
    job = sva.run(command, key=f"{DBOS.workflow_id}/{key}", wait=None)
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
