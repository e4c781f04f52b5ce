"""Reading a started job's state from its folder, for the daemon and for `sva idle`."""

from typing import NamedTuple

from .formats import ExitRecord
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
