"""Reading a started job's state from its folder, for the daemon and for `sva idle`."""

from typing import NamedTuple

from supervisord_agent.system import processes

from .formats import ExitRecord, Marker
from .job_folder import JobFolder


class Evidence(NamedTuple):
    start_file: bool = False
    withdrawn: bool = False
    keeper_alive: bool = False
    exit_record: ExitRecord | None = None


def observe(folder: JobFolder) -> Evidence:
    """Check in the order of the job's steps, so that a step taken meanwhile is not missed."""
    return Evidence(
        start_file=folder.has_start_file(),
        withdrawn=folder.was_withdrawn(),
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
