"""docs/recipes/with_dbos.py with subprocess in place of sva."""

import subprocess
import sys

from dbos import DBOS, SetWorkflowID


@DBOS.step(retries_allowed=True)
def run(command):
    ran = subprocess.run(["bash", "-c", command], capture_output=True, text=True)
    return f"exit code {ran.returncode}\n{ran.stdout}"


@DBOS.workflow()
def shell(command):
    return run(command)


workflow_id, *command = sys.argv[1:]
DBOS(config={"name": "plain"})
DBOS.launch()
if command:
    with SetWorkflowID(workflow_id):
        DBOS.start_workflow(shell, *command)
print(DBOS.retrieve_workflow(workflow_id).get_result())
DBOS.destroy()
