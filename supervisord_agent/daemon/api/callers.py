"""Giving no caller more than it had, and no caller less.

A caller that is walled in more tightly than the daemon may only look. And a daemon that one caller
started runs no other caller's jobs in its confinement. It refuses such a job, and suggests that the
caller replace it. A client that may start daemons does so, and sends its request again.
"""

from functools import lru_cache
from typing import Any

from supervisord_agent.settings import settings_file
from supervisord_agent.system import walls
from supervisord_agent.system.walls import Confinement
from supervisord_agent_client import Invalid
from supervisord_agent_client.protocol import wire

from ..identity.embargo import Embargo
from .sockets import Caller


class Callers:
    def __init__(
        self, inherited: Confinement, embargo: Embargo | None, allow_sandboxed: bool
    ) -> None:
        """`inherited` is the confinement that the daemon got from the client that started it."""
        self._inherited = inherited
        self._accepted_in = embargo and embargo.accepted_in
        self._allow_sandboxed = allow_sandboxed

    def admit(self, caller: Caller, op: wire.Op[Any]) -> None:
        """Call this before each request. It raises if the caller may not make it."""
        if self._accepted_in is not None and self._may_replace(caller):
            # A daemon that this caller starts might be free of the embargo. A caller that we
            # cannot see is outside our PID namespace, so it is worth a try.
            theirs = _confinement_of(caller.peer)
            if theirs is None or not walls.beyond(theirs, self._accepted_in):
                caller.suggest_replacing()
        if op.only_looks() or (refusal := self._refusal(caller)) is None:
            return
        if self._may_replace(caller):
            if isinstance(op, wire.Shutdown):
                return
            caller.suggest_replacing()
        raise refusal

    def objection(self, caller: Caller) -> Invalid | None:
        """Why this daemon must not take new work from the caller."""
        if not (ways := self._foreign_to(caller)):
            return None
        return Invalid(
            f"Another caller started this daemon with its own {walls.describe(ways)}, which "
            "your job would inherit. Run `sva shutdown`, which leaves jobs running, and try again."
        )

    def note_activation(self) -> None:
        self._accepted_in = None

    def _foreign_to(self, caller: Caller) -> list[str]:
        if not self._inherited:
            return []
        return walls.beyond(self._inherited, _confinement_of(caller.peer) or {})

    def _may_replace(self, caller: Caller) -> bool:
        """A daemon that merely happened to start in one sandbox must not shut the others out."""
        if self._refusal(caller) is None:
            return True
        return bool(_walls_of(caller)) and any(way in walls.ALL for way in self._foreign_to(caller))

    def _refusal(self, caller: Caller) -> Invalid | None:
        if self._allow_sandboxed or (found := _walls_of(caller)) == []:
            return None
        cause = (
            f"This caller has its own {walls.describe(found)}, and the daemon is outside that"
            if found
            else "The daemon cannot see the process that connected, which may be in a sandbox"
        )
        return Invalid(
            f"{cause}, so it may only look at jobs. Run sva outside the sandbox. To let any "
            f"sandboxed program run commands as you, set allow_sandboxed_callers = true in "
            f"{settings_file()}, and restart the daemon from outside (`sva shutdown`)."
        )


def _walls_of(caller: Caller) -> list[str] | None:
    return caller.peer.walls() if caller.peer else None


@lru_cache(maxsize=256)
def _confinement_of(peer: walls.Peer | None) -> Confinement | None:
    return walls.confinement_of(peer.pid) if peer and peer.pid else None
