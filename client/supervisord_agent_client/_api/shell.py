"""The calls about what a job's shell starts with."""

import os
from typing import cast

from .. import wire
from .._transport.link import Steps
from ..records import ShellState
from .session import Session


def environment(self: Session) -> Steps[dict[str, str]]:
    """The variables that a job inherits: this process's, or those of a login on the host."""
    if (origin := (yield from self._shared.link.origin())) is None:
        return os.environ.copy()
    return {name: os.fsdecode(wire.to_bytes(value)) for name, value in origin.env.items()}


def shell_state(self: Session) -> Steps[ShellState]:
    """This owner's shell state. Pass its `cwd` to the next job with `session`."""
    return self._ask(wire.GetShellState(), ShellState)


def keep_shell_state(self: Session, id: str) -> Steps[ShellState | None]:
    """Add what a job with `session` changed to the shell state, and return the new state.

    Returns `None` if the job's shell recorded nothing. If it is unfinished, it now never will.
    """
    return self._ask(wire.KeepShellState(id), cast(type[ShellState], ShellState | None))


def reset_shell_state(self: Session, *, only_cwd: bool = False) -> Steps[ShellState]:
    """Delete this owner's shell state, or only forget its directory."""
    return self._ask(wire.ResetShellState(only_cwd), ShellState)
