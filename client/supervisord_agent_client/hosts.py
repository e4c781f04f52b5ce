"""The ways to name a box: a host for ssh, a NATS URL, an argv, or a function."""

import os
from collections.abc import Awaitable, Callable, Sequence
from typing import Literal, NamedTuple

from .protocol.errors import Invalid

RunsCommands = Callable[[str], str | bytes | Awaitable[str | bytes]]

_LONGEST_ARGUMENT = (128 << 10) - 1


class Exec:
    """A function that runs a shell command in the box and returns its stdout, and its limits."""

    def __init__(
        self,
        run: RunsCommands,
        *,
        name: str | None = None,
        max_command: int = 120_000,
        max_output: int = 1_000_000,
        max_wait: float = 10.0,
        max_parallel: int = 8,
    ) -> None:
        """The sizes are in bytes. `max_wait` is how many seconds one command waits for news."""
        if not callable(run):
            raise Invalid("Exec needs a function that takes a shell command and returns stdout.")
        if not 1000 <= max_command <= _LONGEST_ARGUMENT:
            raise Invalid(f"Give a max_command from 1,000 to {_LONGEST_ARGUMENT:,}.")
        if not (max_output >= 1000 and max_wait >= 0.1 and max_parallel >= 1):
            raise Invalid("Give at least 1,000 as max_output, 0.1 as max_wait, 1 as max_parallel.")
        self.run, self.name = run, name or "the box"
        self.max_command, self.max_output = int(max_command), int(max_output)
        self.max_wait, self.max_parallel = max_wait, max_parallel


class Argv(NamedTuple):
    words: tuple[str, ...]

    @property
    def name(self) -> str:
        """It tells boxes apart, and shows none of the arguments, since any could be a secret."""
        import hashlib

        digest = hashlib.sha256(os.fsencode("\0".join(self.words))).hexdigest()
        return f"{os.path.basename(self.words[0])}-{digest[:8]}"


Via = str | Sequence[str | os.PathLike[str]] | RunsCommands | Exec
Route = str | Argv | Exec
"""A string is a host."""


def choose_route(host: str | Literal[False] | None, via: Via | None) -> Route | None:
    """`None` for this machine. Either argument overrides both variables."""
    if host is None and via is None:
        host, via = os.environ.get("SVA_HOST") or False, os.environ.get("SVA_VIA") or None
    if via is None:
        return None if host is False else host
    if host:
        raise Invalid("A box has a host (--host, SVA_HOST) or a via (--via, SVA_VIA). Give one.")
    if isinstance(via, Exec):
        return via
    return Exec(via) if callable(via) else _to_argv(via)


def _to_argv(via: str | Sequence[str | os.PathLike[str]]) -> Argv:
    import shlex

    try:
        words = tuple(shlex.split(via) if isinstance(via, str) else map(os.fsdecode, via))
    except (TypeError, ValueError):
        words = ()
    if not words or not words[0] or "=" in words[0] or any("\0" in word for word in words):
        raise Invalid("via is not a command. Give one like `docker exec -i BOX`, or a function.")
    return Argv(words)


def name_of(route: Route) -> str:
    return route.name if isinstance(route, Argv | Exec) else shown(str(route))


def is_nats(host: object) -> bool:
    return isinstance(host, str) and host.strip().lower().startswith(("nats://", "tls://"))


def shown(host: str) -> str:
    """The host with any password or token replaced by `***`, for messages and logs."""
    before, at, server = host.rpartition("@")
    scheme, slashes, login = before.partition("://")
    if at and not slashes and ":" in before:  # Its scheme was left out.
        return f"{before.partition(':')[0]}:***@{server}"
    if not (at and slashes):
        return host
    user, colon, _ = login.partition(":")
    if colon and "@" not in user:
        return f"{scheme}://{user}:***@{server}"
    is_token = scheme.lower().endswith(("nats", "tls")) and "password_file=" not in server
    return f"{scheme}://***@{server}" if colon or is_token else host
