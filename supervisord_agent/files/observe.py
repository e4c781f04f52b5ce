"""One look at a released job's folder, for the daemon and for `idle`."""

from typing import NamedTuple

from .formats import Ending
from .job_folder import JobFolder


class Evidence(NamedTuple):
    ticket: bool = False
    withdrawn: bool = False
    keeper_alive: bool = False
    ending: Ending | None = None


def observe(folder: JobFolder) -> Evidence:
    """Observe in the order of the job's steps, so that a step taken meanwhile is not missed."""
    return Evidence(
        ticket=folder.has_start_file(),
        withdrawn=folder.was_withdrawn(),
        keeper_alive=folder.marker_is_locked() or folder.keeper_listens(),
        ending=folder.read_exit(),
    )
