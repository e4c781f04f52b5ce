"""What the daemon reports. Decoding skips unknown fields, so a newer daemon can add some."""

from typing import Literal

from msgspec import Struct

State = Literal[
    "queued", "running", "succeeded", "failed", "timed_out", "cancelled", "lost", "skipped"
]
Stream = Literal["output", "stderr"]
Stderr = Literal["merged", "separate"]


class Job(Struct, frozen=True, kw_only=True):
    """A job at one moment. Times are RFC 3339 in UTC, spans are seconds, sizes are bytes."""

    id: str
    key: str
    owner: str
    name: str | None = None
    labels: dict[str, str] = {}
    command: str
    cwd: str
    kind: Literal["task", "service"] = "task"
    state: State
    exit_code: int | None = None
    signal: int | None = None
    reason: str | None = None
    pid: int | None = None
    leftover_pids: list[int] = []
    timeout: float | None = None
    stderr: Stderr = "merged"
    created_at: str
    started_at: str | None = None
    finished_at: str | None = None
    duration: float | None = None
    cpu_seconds: float | None = None
    max_rss: int | None = None
    output_bytes: int = 0
    dir: str
    ready: bool = False
    needs_input: bool = False
    attempt: int = 1
    previous_id: str | None = None
    artifacts: list[dict[str, object]] = []
    tail: str | None = None

    @property
    def done(self) -> bool:
        """Whether the state is final."""
        return self.state not in ("queued", "running")

    @property
    def ok(self) -> bool:
        """Whether the job succeeded."""
        return self.state == "succeeded"


class Event(Struct, frozen=True):
    """A change of state. `seq` counts from 1 without gaps within one `store_id`."""

    store_id: str
    seq: int
    type: str
    at: str
    job: Job


class Idle(Struct, frozen=True):
    """Whether the box can be paused, and the `reasons` when it cannot."""

    idle: bool
    running: int
    queued: int
    reasons: list[str]
    next_due: str | None = None


class Endpoints(Struct, frozen=True):
    """The daemon's two ZeroMQ addresses."""

    control: str
    events: str


class Status(Struct, frozen=True):
    """The daemon's account of itself. `seq` is that of the newest event."""

    pid: int
    version: str
    home: str
    store_id: str
    seq: int
    running: int
    queued: int
    endpoints: Endpoints


class Chunk(bytes):
    """Raw output that knows its place in the stream."""

    next_offset: int
    """Where the next read continues."""
    dropped: int
    """How many bytes just before these were skipped, because they are no longer on disk."""
    size: int
    """The stream's length at the time of the read."""
    eof: bool
    """Whether the job has ended and nothing follows."""

    @property
    def data(self) -> bytes:
        """The same bytes, plain."""
        return self[:]
