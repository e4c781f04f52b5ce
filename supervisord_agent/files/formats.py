"""The JSON objects in a job's folder."""

import json
from typing import Any, Literal, NotRequired, TypedDict

Why = Literal["exited", "timed_out", "cancelled", "not_started"]

MAX_EXIT_RECORD = 4 << 20
"""A sandbox has up to 67 paths of 4,096 bytes, and JSON can take six characters for one byte."""

_decoder = json.JSONDecoder()


def from_json(data: bytes) -> Any:
    """Raises `ValueError`. It costs a keeper less memory than `json.loads` does."""
    try:
        return _decoder.raw_decode(data.decode().lstrip())[0]
    except RecursionError:
        raise ValueError("nested too deeply") from None


class SandboxSpec(TypedDict):
    cwd: str
    """The job's directory. A launch spec that version 0.3.0 stored has it only here."""
    offline: bool
    workspace: str
    writable: list[str]
    protected: list[str]
    """Read-only even in the workspace. A folder that ends in `/` is made if it is missing."""
    hidden: list[str]
    """Other daemons' homes."""
    record: str
    """The file that a job in a session writes its shell state to, or ""."""


class LauncherSpec(TypedDict):
    """It stands in a `SandboxSpec`'s place, so an older keeper fails and does not ignore it."""

    cwd: str
    launcher: list[str]
    record: str


class LaunchSpec(TypedDict):
    """How to start the job. Bytes that are not UTF-8 are surrogate escapes."""

    cwd: str
    env: str
    """`NAME=value` and a NUL for each variable. One string costs a keeper the least memory."""
    umask: int
    timeout: float | None
    separate_stderr: bool
    max_output: int
    kind: NotRequired[Literal["task", "service"]]
    input: NotRequired[Literal["pipe", "pty"] | None]
    artifacts: NotRequired[bool]
    """Whether the job has patterns for result files."""
    interrupt_at_timeout: NotRequired[bool]
    paced: NotRequired[bool]
    """Whether a reader is about to set the pace, so that nothing may be dropped before it does."""
    limits: NotRequired[dict[str, float]]
    """Those of `memory`, `cpu` and `max_processes` that were asked for."""
    argv: NotRequired[str]
    """What to run in place of bash and the job's script, with a NUL after each word."""
    rlimits: NotRequired[list[tuple[int, int]]]
    """Each resource whose soft limit is not to be the daemon's, with that limit."""
    ends_with_output: NotRequired[bool]
    """After its shell has exited, the job goes on while any of its processes can still print."""
    prelude: NotRequired[str]
    """What bash runs before the job's script."""
    withheld: NotRequired[list[str]]
    """The variables in `env` that bash must start without, because the prelude sets them."""
    sandbox: NotRequired[SandboxSpec | LauncherSpec]


class Marker(TypedDict):
    pid: int
    boot_id: str
    start_ticks: int
    pid_namespace: str | None
    """`None` if an earlier version wrote the marker."""
    socket: str
    home: str
    """Where the job started. The folder may have been copied or moved since."""
    kind: str


def parse_marker(content: bytes) -> Marker | None:
    try:
        pid, details = content.split(b"\n")[:2]
        marker: Marker = {"pid_namespace": None, "socket": "", "kind": "task"} | from_json(details)
        marker["pid"], marker["home"] = int(pid), marker["socket"].rpartition("/keepers/")[0]
        return marker if {"boot_id", "start_ticks"} <= marker.keys() else None
    except (ValueError, TypeError, AttributeError):
        return None


class SandboxPaths(TypedDict):
    """With their links resolved, as the job's sandbox had them."""

    writable: list[str]
    hidden: list[str]


class Cancellation(TypedDict, total=False):
    """What is known of a client's request to cancel or restart a job."""

    by: str
    reason: str
    next_id: str
    """The id that a restart gives its new job."""


class ExitRecord(TypedDict):
    """A job that never had a process has only `why`, `finished_at` and perhaps `error`."""

    why: Why
    finished_at: str
    error: NotRequired[str]
    reason: NotRequired[str]
    """Why it was cancelled, if no client asked for that."""
    cancellation: NotRequired[Cancellation]
    exit_code: NotRequired[int]
    signal: NotRequired[int | None]
    pid: NotRequired[int]
    duration: NotRequired[float]
    cpu_seconds: NotRequired[float]
    max_rss: NotRequired[int]
    output_bytes: NotRequired[int]
    dropped_bytes: NotRequired[int]
    leftover_pids: NotRequired[list[int]]
    artifacts: NotRequired[bool]
    """Whether there may be result files to list."""
    sandbox: NotRequired[SandboxPaths]
    obeyed: NotRequired[dict[str, int]]
    """The tokens of the last inputs and signals, each with the output's size at the time."""
    oom_kills: NotRequired[int]
    """How many processes on the machine the kernel killed for lack of memory while it ran."""
    memory_limit_hit: NotRequired[int]
    """The limit in bytes, if the kernel killed the job for it."""
