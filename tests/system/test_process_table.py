import subprocess
from unittest import mock

import psutil

from supervisord_agent.system.trees import process_table


def test_a_tree_is_found_where_other_users_processes_are_hidden():
    """With `hidepid=1`, psutil's own search fails at the first process that it may not read."""
    refusal = mock.patch.object(psutil.Process, "children", side_effect=psutil.AccessDenied(1))
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child, refusal as children:
        assert child.pid in [each.pid for each in process_table.snapshot(psutil.Process())]
    assert children.called
