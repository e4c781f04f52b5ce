"""Tasks that still run, although the home that they started in was deleted or moved away."""

import os

from supervisord_agent.files.formats import Marker, parse_marker
from supervisord_agent.files.observe import shell_of
from supervisord_agent.system.trees import process_table


def tasks_of(home: str) -> list[Marker]:
    """Such a task's keeper has lost its socket, but still has the marker open."""
    markers = map(parse_marker, process_table.read_open_files("sva-keeper", ".running"))
    return [
        marker
        for marker in markers
        if marker and marker["home"] == home and marker["kind"] == "task"
        if not os.path.exists(marker["socket"]) and shell_of(marker)
    ]
