"""The messages between a client and the daemon, which docs/protocol.md describes."""

import os
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Generic, Literal, NamedTuple, TypeVar, cast, get_args, get_origin

import zmq
from msgspec import Meta, Raw, Struct

from ..units import MAX_SECONDS
from . import records
from .errors import Invalid
from .records import Event, Excerpt, Job, Queue, SandboxMode, Schedule, ShellState, Status, Stream

VERSION = 1

MAX_FRAME = 16 << 20
MAX_COMMAND = 1 << 20
MAX_QUOTED_PATHS = 100
MAX_QUOTES = 10_000
MAX_READ = 4 << 20
MAX_SEND = 16 << 10
MAX_TEXT = 100_000
MAX_VARIABLE = 128 << 10

HEARTBEAT_INTERVAL = 1.0
HEARTBEAT_TOPIC = b"heartbeat "

_READABLE = int(zmq.POLLIN)

Seconds = Annotated[float, Meta(ge=0, le=MAX_SECONDS)]
Count = Annotated[int, Meta(ge=0, le=2**62)]
Characters = Annotated[int, Meta(ge=0, le=MAX_TEXT)]
Positive = Annotated[int, Meta(ge=1, le=2**62)]
Name = Annotated[str, Meta(min_length=1, max_length=256)]
Key = Annotated[str, Meta(min_length=1, max_length=1024)]
Ids = Annotated[list[Name], Meta(max_length=20_000)]
Text = Annotated[str, Meta(min_length=1, max_length=4096)]
Reason = Annotated[str, Meta(min_length=1, max_length=500)]
Port = Annotated[int, Meta(ge=1, le=65535)]
Priority = Annotated[int, Meta(ge=-1_000_000, le=1_000_000)]
SignalNumber = Annotated[int, Meta(ge=1, le=64)]
Labels = Annotated[dict[Name, Annotated[str, Meta(max_length=4096)]], Meta(max_length=64)]


class Binary(Struct, forbid_unknown_fields=True):
    """A path, argument or variable that is not UTF-8, so that JSON cannot carry it as text."""

    base64: bytes


OsText = str | Binary
Environment = Annotated[dict[str, OsText], Meta(max_length=1 << 18)]
Launcher = Annotated[list[Annotated[str, Meta(max_length=1 << 16)]], Meta(max_length=64)]


def to_os_text(value: str | bytes | os.PathLike[str]) -> OsText:
    if isinstance(value, str) and value.isascii():
        return value
    raw = os.fsencode(value)
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return Binary(raw)


def to_bytes(text: OsText) -> bytes:
    return text.encode() if isinstance(text, str) else text.base64


def check_sizes(what: str, texts: Iterable[OsText], most: int) -> None:
    if any(len(text if isinstance(text, str) else text.base64) > most for text in texts):
        raise Invalid(f"The limit for {what} is {most:,} bytes. Give a shorter one.")


class Option(NamedTuple):
    """What the client, the command line and schedules know of a field, besides its type."""

    help: str | None = None
    """With this, the command line offers it as a flag."""
    kind: Literal["duration", "size", "path", "job", "queue", "variables", "labels"] | None = None
    """How it is parsed and completed, where its type does not say."""
    metavar: str | None = None
    flag: str | None = None
    """If it is not the field's name."""
    in_schedules: bool = True


class JobSpec(Struct, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """What to run. Each field is the one declaration of its option: see `Option`."""

    command: OsText | Annotated[list[OsText], Meta(max_length=MAX_COMMAND // 2)]
    key: Annotated[Key, Option("Start at most once: the same key again returns the same job.")]
    name: Annotated[Name | None, Option("A name to use in place of the id.")] = None
    labels: Annotated[Labels, Option("Attach a label.", "labels", flag="--label")] = {}
    cwd: Annotated[OsText, Option("Run in this directory, not the current one.", "path", "DIR")]
    env: Annotated[Environment, Option(kind="variables")]
    extra_env: Annotated[
        Environment,
        Option(
            "Add to the job's environment. It is stored for restarts until clean-up.",
            "variables",
            flag="--env",
        ),
    ] = {}
    umask: Annotated[int, Meta(ge=0, le=0o777)] = 0o022
    timeout: Annotated[
        Seconds | None, Option("Stop the job after this long: 90, 10m, 1h30m.", "duration")
    ] = None
    unique: Annotated[
        bool,
        Option(
            "Refuse if this command is already unfinished in this directory.", in_schedules=False
        ),
    ] = False
    stderr: Annotated[
        records.Stderr, Option("Merge stderr into the output (the default), or keep it apart.")
    ] = "merged"
    service: Annotated[
        bool,
        Option(
            "Start it unless its name is running. It does not keep the box awake.",
            in_schedules=False,
        ),
    ] = False
    restart: Annotated[
        records.RestartPolicy | None,
        Option(
            "With --service: run it again whenever it exits, or only when it fails. Both bring it "
            "back after a reboot. It keeps its id, and `sva cancel` ends it for good.",
            in_schedules=False,
        ),
    ] = None
    ready_log: Annotated[
        Text | None,
        Option(
            "The service is ready once a line of its output matches this.",
            metavar="RE",
            in_schedules=False,
        ),
    ] = None
    ready_port: Annotated[
        Port | None,
        Option("The service is ready once it listens on this TCP port.", in_schedules=False),
    ] = None
    ready_http: Annotated[
        Text | None,
        Option(
            "The service is ready once it answers this URL with a status below 400.",
            metavar="URL",
            in_schedules=False,
        ),
    ] = None
    stdin: Annotated[bool, Option("Keep its stdin open, to send it input.")] = False
    pty: Annotated[bool, Option("Give it a terminal.")] = False
    queue: Annotated[
        Name | None, Option("Take a slot in this queue: see `sva queue`.", "queue")
    ] = None
    priority: Annotated[Priority, Option("Higher leaves the queue sooner.")] = 0
    after: Annotated[
        list[Name],
        Meta(max_length=1000),
        Option(
            "Run once this job has succeeded or, if it is a service, is ready (see --ready-port). "
            "Be skipped if it ends otherwise.",
            "job",
            in_schedules=False,
        ),
    ] = []
    after_any: Annotated[
        list[Name],
        Meta(max_length=1000),
        Option("Run once this job has ended, however it ended.", "job", in_schedules=False),
    ] = []
    retries: Annotated[
        int, Meta(ge=0, le=1000), Option("Run again up to this often if it fails or times out.")
    ] = 0
    retry_delay: Annotated[
        Seconds,
        Option("Pause before the first retry or restart (1s). It doubles each time.", "duration"),
    ] = 1.0
    delay: Annotated[
        Seconds, Option("Start no sooner than this long from now.", "duration", in_schedules=False)
    ] = 0.0
    memory: Annotated[
        Annotated[int, Meta(ge=1 << 20, le=2**62)] | None,
        Option("Kill the job if it needs more memory than this: 500M, 2G.", "size"),
    ] = None
    cpu: Annotated[
        Annotated[float, Meta(ge=0.01, le=100_000)] | None,
        Option("Use at most this many cores.", metavar="CORES"),
    ] = None
    max_processes: Annotated[
        Annotated[int, Meta(ge=1, le=1 << 22)] | None,
        Option("Allow at most this many processes and threads."),
    ] = None
    artifacts: Annotated[
        list[Text],
        Meta(max_length=64),
        Option("List files that match this glob in the result.", metavar="GLOB"),
    ] = []
    sandbox: Annotated[
        SandboxMode | None,
        Option("Let it write only to its workspace. `offline` also cuts the network."),
    ] = None
    workspace: Annotated[
        OsText | None, Option("The sandbox's workspace, if not the job's directory.", "path", "DIR")
    ] = None
    writable: Annotated[
        list[OsText], Meta(max_length=64), Option("Let the sandbox write to this path too.", "path")
    ] = []
    launcher: Launcher = []
    """Another program's sandbox: a command that runs the words added to it, and confines them."""
    session: bool = False
    """Start with the variables and functions of the owner's shell state, and record the job's."""
    watch_pipelines: bool = False
    """Report `failed_stages`."""
    strict_after: bool = False
    """A job in `after` has not succeeded if it has `broken_stages`."""
    interrupt_at_timeout: bool = False
    """At a task's time limit, send INT before TERM, so that its programs can say where they are."""


def job_options() -> Iterator[tuple[str, Any, Option]]:
    """Each option's name, its type without bounds or `None`, and the rest of its declaration."""
    plain: tuple[object, ...] = (None, list, dict, Literal)  # Unlike `Annotated` and unions.
    for name, annotation in JobSpec.__annotations__.items():
        notes = getattr(annotation, "__metadata__", ())
        while get_origin(annotation) not in plain:
            annotation = get_args(annotation)[0]
        if name != "command":
            yield name, annotation, next((n for n in notes if isinstance(n, Option)), Option())


class Sandbox(Struct, forbid_unknown_fields=True):
    """A job's sandbox options, with the workspace filled in."""

    mode: SandboxMode
    workspace: OsText
    writable: Annotated[list[OsText], Meta(max_length=64)] = []

    def __post_init__(self) -> None:
        self.writable = sorted(self.writable, key=to_bytes)  # So that their order does not matter.


def sandbox_of(spec: JobSpec) -> Sandbox | None:
    return spec.sandbox and Sandbox(spec.sandbox, spec.workspace or spec.cwd, spec.writable)


def confinement_of(spec: JobSpec) -> Sandbox | Launcher | None:
    return spec.launcher or sandbox_of(spec)


def shown_sandbox(sandbox: Sandbox | None) -> tuple[SandboxMode | None, str | None, list[str]]:
    """As a job's fields `sandbox`, `workspace` and `writable`."""
    if sandbox is None:
        return None, None, []
    paths = map(to_bytes, [sandbox.workspace, *sandbox.writable])
    workspace, *writable = (path.decode(errors="backslashreplace") for path in paths)
    return sandbox.mode, workspace, writable


# Answers that only the wire has. The others are records.


class Started(Struct):
    """`yours` is false when an earlier submission of the key made the job."""

    job: Job
    yours: bool


class Piece(Struct):
    """`done`: the attempt had ended before this read. `retried`: another attempt follows."""

    data: bytes
    next_offset: int
    dropped: int
    size: int
    done: bool
    attempt: int = 1
    retried: bool = False


class EventPage(Struct):
    store_id: str
    newest: int
    events: list[Event]


class InboxPage(Struct):
    """`next` is the `after` of the following page, if there is one."""

    jobs: list[Job]
    next: int | None


# Requests. Each names its answer, and has a handler in the daemon.

Answer = TypeVar("Answer")


class Op(Struct, Generic[Answer], tag_field="op", forbid_unknown_fields=True, omit_defaults=True):
    """An unknown field is refused: skipping an option would run a job that nobody asked for."""

    def only_looks(self) -> bool:
        """Whether a caller in a sandbox may make this request."""
        return False


class Query(Op[Answer]):
    """It changes nothing, and shows only jobs' records and output.

    Result files and shell states do not count, as they can hold what a sandbox hides.
    """

    def only_looks(self) -> bool:
        return True


def answer_type(op: type[Op[Any]]) -> Any:
    return get_args(vars(op)["__orig_bases__"][0])[0]


class Start(Op[Started], tag="start"):
    job: JobSpec
    token: Name | None = None
    attend: bool = False


class Resolve(Query[list[str]], tag="resolve"):
    ids: Ids


class Find(Query[Job], tag="find"):
    id: Name


class Wait(Query[Job], tag="wait"):
    ids: Ids
    or_input: bool = False


class Conditions(Op[Answer]):
    log: Text | None = None
    port: Port | None = None
    http: Text | None = None
    status: Annotated[int, Meta(ge=100, le=599)] | None = None
    fail: Text | None = None


class CheckReady(Conditions[None], tag="check_ready"):
    pass


class WaitReady(Conditions[Job], tag="wait_ready", kw_only=True):
    id: Name


class PickUp(Op[Job | None], tag="pick_up"):
    key: Key
    seal: bool = False

    def only_looks(self) -> bool:
        return not self.seal


class List(Query[list[Job]], tag="list"):
    states: Annotated[list[records.State], Meta(max_length=64)] = []
    labels: Labels = {}
    all_owners: bool = False
    before: Name | None = None
    limit: Annotated[int, Meta(ge=1, le=100_000)] = 100
    with_leftovers: bool = False
    ids: Annotated[list[Name], Meta(max_length=100_000)] | None = None
    names: Ids = []
    queues: Ids = []
    unread: bool = False
    without_replaced: bool = False
    without_usage: bool = False


class Read(Query[Piece], tag="read"):
    id: Name
    offset: Count = 0
    limit: Annotated[int, Meta(ge=0, le=MAX_READ)] = 1 << 20
    stream: Stream = "output"
    attempt: Positive | None = None


class Pace(Op[None], tag="pace"):
    """While this is in flight, the job waits for the reader instead of dropping what follows."""

    id: Name
    token: Name
    offset: Count = 0
    stream: Stream = "output"
    attempt: Positive = 1
    linger: Annotated[float, Meta(ge=0, le=3600)] = 0.0


class Search(Query[records.Matches], tag="search"):
    id: Name
    pattern: Text
    offset: Count = 0
    limit: Annotated[int, Meta(ge=1, le=10_000)] = 100


class GetExcerpt(Query[Excerpt], tag="excerpt"):
    id: Name
    offset: Count = 0
    limit: Characters = 20_000
    start: Characters = 800
    errors: Characters = 4000
    end: Characters = 2000


class GetLines(Query[Excerpt], tag="lines"):
    id: Name
    line: Positive | None = None
    tail: Positive | None = None
    offset: Count = 0
    pattern: Text | None = None
    context: Count = 0
    limit: Characters = 20_000


class Download(Op[bytes], tag="download"):
    id: Name
    path: Text
    offset: Count = 0


class Send(Op[Job], tag="send"):
    id: Name
    data: Annotated[bytes, Meta(max_length=MAX_SEND)] = b""
    keys: Annotated[list[Name], Meta(max_length=1000)] = []
    eof: bool = False
    token: Name | None = None


class Resize(Op[None], tag="resize"):
    id: Name
    rows: Annotated[int, Meta(ge=1, le=1000)]
    columns: Annotated[int, Meta(ge=1, le=1000)]


class GetScreen(Query[records.Screen], tag="screen"):
    id: Name


class Masking(Query[Answer], kw_only=True):
    """A request whose answer hides the secrets of the owner's latest jobs, and those of `env`."""

    env: Environment = {}

    def __post_init__(self) -> None:
        check_sizes("a variable of env", [*self.env, *self.env.values()], MAX_VARIABLE)


class Mask(Masking[str], tag="mask"):
    text: Annotated[str, Meta(max_length=MAX_READ)]
    all_owners: bool = False


class MaskJob(Masking[Job], tag="mask_job"):
    """The job as it is, or as the event `seq` has it, with its own secrets hidden too."""

    id: Name
    tail: bool = False
    seq: Positive | None = None


class MaskQuotes(Masking[list[str]], tag="mask_quotes"):
    """Texts that the job took from these files or directories."""

    id: Name
    paths: Annotated[list[Text], Meta(max_length=MAX_QUOTED_PATHS)]
    texts: Annotated[list[Annotated[str, Meta(max_length=MAX_READ)]], Meta(max_length=MAX_QUOTES)]

    def only_looks(self) -> bool:
        """A mask would confirm a guess at a secret in a file that the sandbox hides."""
        return False


class Stopping(Op[Answer], kw_only=True):
    """The job's own `reason` will say who stopped it, and why."""

    by: Name | None = None
    reason: Reason | None = None


class Restart(Stopping[records.Restarted], tag="restart"):
    id: Name
    key: Key
    env: Environment
    extra_env: Environment = {}
    grace: Seconds = 5.0
    with_skipped: bool = False


class Cancel(Stopping[Job], tag="cancel"):
    id: Name
    grace: Seconds = 5.0
    signal: SignalNumber | None = None
    interrupt: bool = False


class Pause(Op[Job], tag="pause"):
    id: Name


class Resume(Op[Job], tag="resume"):
    id: Name


class SetPriority(Op[Job], tag="set_priority"):
    id: Name
    priority: Priority


class Signal(Op[Job], tag="signal"):
    id: Name
    signal: SignalNumber
    token: Name | None = None


class Replay(Query[EventPage], tag="replay"):
    since: Count | None = None
    store_id: Name | None = None


class Inbox(Query[InboxPage], tag="inbox"):
    after: Count = 0
    or_input: bool = False


class PeekInbox(Query[records.InboxHead], tag="peek_inbox"):
    limit: Count
    but: Ids = []
    first: Name | None = None


class Ack(Op[None], tag="ack"):
    ids: Ids
    unhurried: bool = False


class GetShellState(Op[ShellState], tag="shell_state"):
    sandbox: Sandbox | None = None


class KeepShellState(Op[ShellState | None], tag="keep_shell_state"):
    id: Name


class ResetShellState(Op[ShellState], tag="reset_shell_state"):
    only_cwd: bool = False
    sandbox: Sandbox | None = None


class GetQueues(Query[list[Queue]], tag="queues"):
    pass


class SetQueue(Op[Queue], tag="set_queue"):
    name: Name
    paused: bool


class SetSlots(Op[Queue], tag="set_slots"):
    name: Name
    slots: Annotated[int, Meta(ge=1, le=1_000_000)]


class ResetSlots(Op[Queue | None], tag="reset_slots"):
    name: Name


class AddSchedule(Op[Schedule], tag="add_schedule"):
    name: Name
    cron: Name
    job: JobSpec
    timezone: Name | None = None


class GetSchedules(Query[list[Schedule]], tag="schedules"):
    all_owners: bool = False


class RemoveSchedule(Op[Schedule], tag="remove_schedule"):
    name: Name


class GetIdle(Op[records.Idle], tag="idle"):
    strict: bool = False
    quiet: Seconds = 0.0
    hold: Seconds | None = None

    def only_looks(self) -> bool:
        return not self.hold


class Release(Op[None], tag="release"):
    pass


class Activate(Op[bool], tag="activate"):
    pass


class Clean(Op[records.Cleaned], tag="clean"):
    dry_run: bool = False
    retention: Seconds | None = None
    max_disk: Count | None = None


class GetStatus(Query[Status], tag="status"):
    pass


class Shutdown(Op[Status], tag="shutdown"):
    pass


class Abandon(Query[None], tag="abandon"):
    request_id: Count


AnyOp = TypeVar("AnyOp", covariant=True)


class Request(Struct, Generic[AnyOp], forbid_unknown_fields=True):
    """`wait` is how long the daemon may hold the request; `None` sets no limit."""

    v: int
    id: Count
    request: AnyOp
    owner: Name = "default"
    wait: Seconds | None = 0


# Replies


class Failure(Struct, omit_defaults=True):
    code: str
    message: str
    job_id: str | None = None
    key: str | None = None


class Reply(Struct):
    """A reply with neither an id nor an error is a heartbeat: the daemon is alive."""

    v: int
    id: int | None = None
    result: Raw = Raw(b"null")
    error: Failure | None = None
    replace: bool = False
    """A daemon that this client started would be less confined, and could do more for it."""


class Heartbeat(Struct):
    store_id: str
    seq: int
    type: str


def topic(event: Event) -> bytes:
    """`TYPE OWNER `. Spaces are escaped, so that no owner's topic is a prefix of another's."""
    owner = event.job.owner.replace("%", "%25").replace(" ", "%20")
    return f"{event.type} {owner} ".encode()


def new_token() -> str:
    """A random string for a `token`, or for a key when the caller gives none."""
    return os.urandom(12).hex()


def has_message(socket: zmq.Socket[bytes]) -> bool:
    """Call this after each send too: it rearms the socket's edge-triggered descriptor."""
    return bool(cast(int, socket.get(zmq.EVENTS)) & _READABLE)
