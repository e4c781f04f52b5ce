"""Judging a started job from its folder: whether it has ended, still runs, or is lost."""

import enum

from supervisord_agent.files.observe import Evidence


class Verdict(enum.Enum):
    """What to do about a job that the database has as running."""

    FINISH = enum.auto()
    CANCEL = enum.auto()
    ADOPT = enum.auto()
    START = enum.auto()
    LOSE = enum.auto()


def judge(evidence: Evidence, started_this_boot: bool) -> Verdict:
    if evidence.exit_record is not None:
        return Verdict.FINISH
    if evidence.withdrawn:
        return Verdict.CANCEL
    if evidence.keeper_alive:
        return Verdict.ADOPT
    # After a power cut a start file proves nothing: a keeper's rename of it may have been lost.
    if evidence.start_file and started_this_boot:
        return Verdict.START
    return Verdict.LOSE
