"""Keeping a daemon that one caller started from running another caller's jobs in its confinement.

The daemon refuses such a job, and suggests that the caller replace it. A client that may start
daemons does so, and sends its request again.
"""

from functools import lru_cache

from supervisord_agent.system import confinement
from supervisord_agent.system.confinement import Confinement
from supervisord_agent_client import Invalid

from ..identity.embargo import Embargo
from .control_socket import Caller


class Callers:
    def __init__(self, inherited: Confinement, embargo: Embargo | None) -> None:
        """`inherited` is the confinement that the daemon got from the client that started it."""
        self._inherited = inherited
        self._accepted_in = embargo and embargo.accepted_in

    def greet(self, caller: Caller) -> None:
        """Call this at each request: a daemon of this caller's might end the embargo."""
        if self._accepted_in is not None:
            theirs = _confinement_of(caller.connection, caller.pid())
            # A caller that cannot be seen is outside our PID namespace, so it is worth a try.
            if theirs is None or not confinement.beyond(theirs, self._accepted_in):
                caller.suggest_replacing()

    def objection(self, caller: Caller) -> Invalid | None:
        """Why this daemon must not take new work from the caller."""
        if not self._inherited:
            return None
        theirs = _confinement_of(caller.connection, caller.pid())
        if not (ways := confinement.beyond(self._inherited, theirs or {})):
            return None
        return Invalid(
            f"Another caller started this daemon with its own {confinement.describe(ways)}, which "
            "your job would inherit. Run `sva shutdown`, which leaves jobs running, and try again."
        )


@lru_cache(maxsize=256)
def _confinement_of(connection: bytes, pid: int) -> Confinement | None:
    """`connection` is part of the cache's key, because PIDs are reused."""
    return confinement.of(pid) if pid else None
