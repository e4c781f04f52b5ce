"""The calls about what a job's shell starts with."""

import os
from typing import Unpack, cast

from ..protocol import wire
from ..protocol.records import ShellState
from .link import Steps
from .options import Options, SandboxOptions, describe
from .session import Session


def environment(self: Session) -> Steps[dict[str, str]]:
    """The variables that a job inherits: this process's, or those of a login on the host."""
    if (origin := (yield from self._shared.link.origin())) is None:
        return os.environ.copy()
    return {name: os.fsdecode(wire.to_bytes(value)) for name, value in origin.env.items()}


def resolve_sandbox(self: Session, **options: Unpack[SandboxOptions]) -> Steps[wire.Sandbox | None]:
    """The sandbox that a job with these options gets, with its paths made absolute."""
    if options.get("sandbox") is None:
        return None
    origin = yield from self._shared.link.origin()
    of_a_job = cast(Options, {**options, "cwd": options.get("workspace"), "env": {}})
    return wire.sandbox_of(describe("", of_a_job, origin))


def shell_state(self: Session, **sandbox: Unpack[SandboxOptions]) -> Steps[ShellState]:
    """This owner's shell state. Pass its `cwd` to the next job with `session`.

    Each sandbox has a state of its own. To get that, give the sandbox's options.
    """
    op = wire.GetShellState((yield from resolve_sandbox(self, **sandbox)))
    return (yield from self._ask(op, ShellState))


def keep_shell_state(self: Session, id: str) -> Steps[ShellState | None]:
    """Add what a job with `session` changed to the shell state, and return the new state.

    Returns `None` if the job's shell recorded nothing. If it is unfinished, it now never will.
    """
    return self._ask(wire.KeepShellState(id), cast(type[ShellState], ShellState | None))


def reset_shell_state(
    self: Session, *, only_cwd: bool = False, **sandbox: Unpack[SandboxOptions]
) -> Steps[ShellState]:
    """Delete this owner's shell state, or only forget its directory."""
    op = wire.ResetShellState(only_cwd, (yield from resolve_sandbox(self, **sandbox)))
    return (yield from self._ask(op, ShellState))
