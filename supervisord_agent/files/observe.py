"""Reading a started job's state from its folder, for the daemon and for `sva idle`."""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from supervisord_agent.system import processes

from .formats import ExitRecord, Marker, parse_marker
from .job_folder import JobFolder


class Evidence(NamedTuple):
    start_file: bool = False
    withdrawn: bool = False
    keeper_alive: bool = False
    exit_record: ExitRecord | None = None


def observe(folder: JobFolder) -> Evidence:
    """Check in the order of the job's steps, so that a step taken meanwhile is not missed."""
    return Evidence(
        start_file=folder.has(".start"),
        withdrawn=folder.has(".cancelled"),
        keeper_alive=folder.marker_is_locked() or folder.keeper_listens(),
        exit_record=folder.read_exit(),
    )


def shell_of(marker: Marker | None) -> processes.Process | None:
    """The job's shell, if it is alive. A PID from another boot or namespace names no process."""
    if marker is None or marker["boot_id"] != processes.BOOT_ID:
        return None
    if marker["pid_namespace"] not in (None, processes.PID_NAMESPACE):
        return None
    shell = processes.inspect(marker["pid"])
    is_alive = shell and shell.start_ticks == marker["start_ticks"] and not shell.zombie
    return shell if is_alive else None


def held_markers() -> Iterator[Marker]:
    """Those that the machine's keepers have open, even if their folders were deleted or moved."""
    keepers = (each for each in processes.every_process() if each.name() == "sva-keeper")
    for link, path in (file for keeper in keepers for file in keeper.open_files().items()):
        if path.endswith("/.running"):
            with suppress(OSError), open(link, "rb") as file:
                if marker := parse_marker(file.read(8192)):
                    yield marker


def homeless_tasks(home: str) -> list[Marker]:
    """Tasks that still run, although the home that they started in was deleted or moved away."""
    return [
        marker
        for marker in held_markers()
        if marker["home"] == home and marker["kind"] == "task"
        if not os.path.exists(marker["socket"]) and shell_of(marker)
    ]
