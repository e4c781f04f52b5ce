"""What the daemon reports. Decoding skips unknown fields, so a newer daemon can add some."""

from typing import Literal, NotRequired, TypedDict

from msgspec import Struct

State = Literal[
    "queued", "running", "succeeded", "failed", "timed_out", "cancelled", "lost", "skipped"
]
UNFINISHED_STATES: tuple[State, ...] = ("queued", "running")
EventType = Literal[
    "job.queued",
    "job.started",
    "job.ready",
    "job.needs_input",
    "job.paused",
    "job.resumed",
    "job.crash_loop",
    "job.finished",
]
Stream = Literal["output", "stderr"]
Stderr = Literal["merged", "separate"]
SandboxMode = Literal["workspace", "offline"]
RestartPolicy = Literal["always", "on-failure"]

CRASHES_IN_A_LOOP = 5
TAIL_BYTES = 30_000
_SEARCHERS = ("grep", "egrep", "fgrep", "zgrep", "rg")


class Usage(Struct, frozen=True):
    """What a running job's processes use. `cpu_percent` is 100 for each busy core."""

    cpu_seconds: float
    cpu_percent: float
    memory: int
    processes: int
    ports: list[int]
    quiet_seconds: float
    watches_files: bool = False
    held_by: str | None = None
    """A program such as `tail`, which reads from a pipe and holds back what it has read."""
    program: str | None = None
    """The command line of the process that does the work, or that the others wait for."""


class Leftover(Struct, frozen=True):
    """A process of a finished job. If it is `detached`, it made itself a daemon."""

    pid: int
    command: str
    detached: bool


class FailedStage(Struct, frozen=True):
    """A stage of a pipeline, other than the last, that failed. The first is at `position` 1."""

    position: int
    exit_code: int
    program: str | None

    def __str__(self) -> str:
        who = f"`{self.program[:60]}`" if self.program else f"stage {self.position}"
        return f"{who} failed with exit code {self.exit_code}"


class Artifact(TypedDict):
    """A result file: `path` is its name for `download`, and `location` is its place on disk."""

    path: str
    location: str
    size: int
    sha256: str
    """Empty if hashing would have held the job up. `mtime` then shows whether it has changed."""
    mtime: NotRequired[float]


class Job(Struct, frozen=True, kw_only=True):
    """A job at one moment. Times are RFC 3339 in UTC, durations are seconds, sizes are bytes."""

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
    cancelled_by: str | None = None
    """Who cancelled it. `None` if its owner did, and gave no other name."""
    pid: int | None = None
    leftover_pids: list[int] = []
    timeout: float | None = None
    stderr: Stderr = "merged"
    stdin: bool = False
    pty: bool = False
    sandbox: SandboxMode | None = None
    workspace: str | None = None
    writable: list[str] = []
    launcher: list[str] = []
    queue: str | None = None
    priority: int = 0
    after: list[str] = []
    after_any: list[str] = []
    retries: int = 0
    restart: RestartPolicy | None = None
    quick_exits: int = 0
    """Under a restart policy: how many runs in a row have ended too soon to count as healthy."""
    crashes: int = 0
    """Under a restart policy: how many runs in a row have failed or ended too soon."""
    crashing_since: str | None = None
    schedule: str | None = None
    waiting_for: str | None = None
    due_at: str | None = None
    created_at: str
    started_at: str | None = None
    finished_at: str | None = None
    duration: float | None = None
    cpu_seconds: float | None = None
    max_rss: int | None = None
    output_bytes: int = 0
    dropped_bytes: int = 0
    """How much of the output and of a separate stderr is not on disk."""
    dir: str
    ready: bool = False
    ready_when: dict[str, str | int] = {}
    """A service's own conditions: any of `log`, `port` and `http`."""
    paused: bool = False
    """Its processes and its time limit are stopped. Its `state` is still `running`."""
    needs_input: bool = False
    prompt: str | None = None
    prompts: int = 0
    """How many times the job has emitted `job.needs_input`."""
    attempt: int = 1
    previous_id: str | None = None
    next_id: str | None = None
    """The job that its first restart made."""
    artifacts: list[Artifact] = []
    artifacts_partial: bool = False
    """Whether some result files may not be listed. `reason` says why."""
    usage: Usage | None = None
    leftovers: list[Leftover] | None = None
    """Those that run now. `None` if nobody looked, as in an event."""
    failed_stages: list[FailedStage] = []
    tail: str | None = None
    tail_partial: bool = False
    """Whether `tail` lacks some of the output. Its first line then says why."""

    @property
    def done(self) -> bool:
        """Whether the state is final."""
        return self.state not in UNFINISHED_STATES

    @property
    def is_service(self) -> bool:
        """Whether the job is meant to keep running. Otherwise it is a task."""
        return self.kind == "service"

    @property
    def is_crash_looping(self) -> bool:
        """Whether it is a service that keeps crashing. Its owner's inbox says so once."""
        return not self.done and self.crashes >= CRASHES_IN_A_LOOP

    @property
    def ok(self) -> bool:
        """Whether the job succeeded."""
        return self.state == "succeeded"

    @property
    def broken_stages(self) -> list[FailedStage]:
        """Its `failed_stages`, less each `grep` that only found no match."""
        return [
            each
            for each in self.failed_stages
            if each.exit_code != 1 or (each.program or "").rpartition("/")[2] not in _SEARCHERS
        ]


class Restarted(Job, frozen=True, kw_only=True):
    """The job that a restart made, with what else the caller should know."""

    requeued: list[str] = []
    """The ids of the new jobs that stand in for skipped ones."""
    warnings: list[str] = []
    """Sentences, such as that the job runs although its dependency never succeeded."""


class Event(Struct, frozen=True):
    """A change of state. `seq` counts from 1 without gaps within one `store_id`."""

    store_id: str
    seq: int
    type: str
    """An `EventType`, or a type that a newer daemon has added."""
    at: str
    job: Job


class Idle(Struct, frozen=True):
    """Whether the box can be paused, and the `reasons` when it cannot."""

    idle: bool
    running: int
    queued: int
    reasons: list[str]
    next_due: str | None = None
    unread: int = 0
    services: int = 0
    leftovers: int = 0
    held_until: str | None = None
    working_leftovers: int = 0
    """How many of the `leftovers` jobs have processes that use the CPU or write."""


class InboxHead(Struct, frozen=True):
    """The first few unread results. `total` counts them and the rest."""

    jobs: list[Job]
    total: int


class Matches(Struct, frozen=True):
    """Lines that match, as clean text. If `more` is set, search again from `next_offset`."""

    lines: list[str]
    next_offset: int
    more: bool
    spans: list[tuple[int, int]] = []
    """The offsets at which each line starts and ends."""


class Line(Struct, frozen=True, omit_defaults=True):
    """A line of output as clean text. `number` is `None` if the lines before it went uncounted."""

    number: int | None
    offset: int
    next_offset: int
    text: str
    count: int = 1
    """How many equal lines in a row this stands for."""
    matches: bool = False
    """It matches the pattern or, in an excerpt, looks like an error."""
    shortened: bool = False


class Excerpt(Struct, frozen=True, kw_only=True):
    """The output from `offset` to `next_offset`: all of it in `text`, or else chosen `lines`."""

    offset: int
    next_offset: int
    size: int
    text: str | None = None
    lines: list[Line] = []
    shortened_at: int | None = None
    """The offset of the first line that was shortened."""
    unsearched_at: int | None = None
    """Where the search for errors stopped, if it stopped early."""
    dropped: tuple[int, int] | None = None
    """The offsets between which some or all of the output is no longer on disk."""
    losses: list[str] = []
    """What cleaning hid that may matter: `crlf`, `cr` or `encoding`."""


class Screen(Struct, frozen=True):
    """A job's terminal. `full_screen` means that the job draws a screen rather than lines."""

    text: str
    full_screen: bool
    rows: int
    columns: int


class ShellState(Struct, frozen=True):
    """What an owner's jobs with `session` have left. `cwd` is `None` until one has moved."""

    cwd: str | None
    is_new: bool
    secrets: dict[str, str]
    """Those of its variables that hold a secret."""
    is_plain: bool = False
    """Its environment and functions are still as its first job, usually the login, left them."""


class Queue(Struct, frozen=True):
    name: str
    slots: int
    running: int
    queued: int
    paused: bool
    overridden: bool = False
    """Its slots are from `set_queue`, whatever the settings say."""


class Schedule(Struct, frozen=True):
    """A command that starts as a new job whenever the time matches `cron`."""

    name: str
    owner: str
    cron: str
    timezone: str
    command: str
    cwd: str
    next_due: str | None
    last_job_id: str | None
    problem: str | None = None
    """Why it cannot go on firing, if it cannot."""


class Cleaned(Struct, frozen=True):
    """What was removed: the ids of the jobs that lost their files, and byte and event counts."""

    jobs: list[str]
    bytes: int
    events: int


class Endpoints(Struct, frozen=True):
    """The daemon's two ZeroMQ addresses."""

    control: str
    events: str


class Trouble(Struct, frozen=True):
    """Something that the daemon is failing to do. `what` completes "The daemon cannot ..."."""

    what: str
    cause: str
    since: str
    job_id: str | None = None


class Status(Struct, frozen=True):
    """The daemon's status. It has the events after `oldest_cursor`, up to `seq`."""

    pid: int
    version: str
    home: str
    store_id: str
    seq: int
    running: int
    queued: int
    endpoints: Endpoints
    oldest_cursor: int = 0
    troubles: list[Trouble] = []
    pid_namespace: str | None = None
    """Where `pid` means something, as the link `ns/pid` of a process names it."""


class Chunk(bytes):
    """Raw output, with its position in the stream."""

    next_offset: int
    """Where the next read continues."""
    dropped: int
    """How many bytes just before these were skipped, because they are no longer on disk."""
    size: int
    """The stream's length at the time of the read."""
    attempt: int
    """The attempt that wrote these bytes. Each attempt has its own offsets."""
    eof: bool
    """Whether the attempt has ended and nothing follows."""

    @property
    def data(self) -> bytes:
        """The output as a plain `bytes` object."""
        return self[:]
