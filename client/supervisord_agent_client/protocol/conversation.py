"""The requests of the agent tools: one for each tool call, with all that its result needs.

Answering marks nothing as read, so a request can be sent again and an answer can get lost. Instead,
each answer says what it shows, as a `Seen`. The client returns that in a `Receipt` once it has
handed the result over. Until then it sends it along with its requests, as `unsaved`.
"""

import re
from collections.abc import Collection
from typing import Annotated, Literal, TypeVar

from msgspec import Meta, Struct, field
from msgspec.structs import astuple

from .errors import Invalid
from .records import Excerpt, Job, Leftover, Matches
from .wire import (
    MAX_READ,
    MAX_TEXT,
    CheckReady,
    Count,
    Failure,
    Ids,
    JobSpec,
    Key,
    Launcher,
    Masking,
    Name,
    Op,
    OsText,
    Positive,
    Sandbox,
    Seconds,
    Text,
    check_sizes,
)

T = TypeVar("T")

OUTPUT_LIMIT = 20_000
"""Characters of output in one result."""
SUMMARY_LIMIT = 2_000
"""Characters of output in one notification."""
NOTICES_PER_ANSWER = 8
SILENT_ENOUGH_TO_WAKE = 60
"""Seconds of silence after which a task is news."""
MASK = "[masked ${}]"
"""What a model is shown in place of a secret, with its variable's name."""
ANY_MASK = re.compile(r"\[masked\\* \\*\$\w+\\*\]")
"""Also as a heredoc or a pattern would escape it."""
_ENTRIES = Meta(max_length=100_000)


def refuse_masks(command_or_input: str) -> None:
    if found := ANY_MASK.search(command_or_input):
        raise Invalid(
            f"Nothing was done, because this holds {found[0]}, which stands for a secret only in "
            "what you are shown. It would take the place of the real value. Use the variable, or "
            "change only the lines that hold no secret."
        )


class Seen(Struct, omit_defaults=True):
    """What a model has been shown. Values only grow, so these add up in any order."""

    positions: Annotated[dict[Key, Count], _ENTRIES] = {}
    """How far it has read, as in `{"JOB/ATTEMPT": offset}`. Only the daemon reads the keys."""
    prompts: Annotated[dict[Name, Count], _ENTRIES] = {}
    """For each job, the number of its last prompt."""
    endings: Annotated[dict[Name, bool], _ENTRIES] = {}
    """Jobs in the inbox: true for a result, and false for a crash loop."""
    targets: Annotated[dict[Key, Name], _ENTRIES] = {}
    """For each call that acts on a job, by its token, that job."""
    silences: Annotated[dict[Name, Count], _ENTRIES] = {}
    """For each job, the longest that it was said to have been silent, in seconds."""

    def add(self, other: "Seen") -> None:
        """The newest entries come last."""
        for ours, theirs in zip(astuple(self), astuple(other), strict=True):
            for key, value in theirs.items():
                ours[key] = max(ours.pop(key, value), value)

    def remove(self, other: "Seen") -> None:
        for ours, theirs in zip(astuple(self), astuple(other), strict=True):
            for key, _ in ours.items() & theirs.items():
                del ours[key]

    @classmethod
    def of(cls, jobs: Collection[Job]) -> "Seen":
        """The news of these jobs."""
        return cls(
            prompts={job.id: job.prompts for job in jobs if job.needs_input},
            endings={job.id: job.done for job in jobs if job.done or job.is_crash_looping},
            silences={job.id: int(job.usage.quiet_seconds) for job in jobs if job.usage},
        )


# Answers. All their text is masked, unless the request says otherwise.

View = Literal["end", "new", "nothing_new", "screen", "bytes", "lines", "grep", "until", "tail"]


Fate = Literal["took", "did_not_take", "lost"]


class Changed(Struct):
    """Files that changed after a job began. With no `count`, there were too many to look at."""

    first: list[str]
    count: int


class Since(Struct, omit_defaults=True):
    """What a model must know beside the result of a job that it did not see end."""

    changed: Changed | None = None
    session: Fate | None = None
    """What became of the directory and variables that the job left, if it changed any."""
    session_cwd: str | None = None


class LoggedError(Struct):
    server: str
    line: str
    has_others: bool

    @property
    def sentence(self) -> str:
        others = ", after other errors" if self.has_others else ""
        return f"The server {self.server} has logged{others}: {self.line}"


class Report(Struct, omit_defaults=True):
    """A job, with a part of its output. `view` says how that part was chosen.

    `end` leaves out earlier output that is unread. `tail` is the job's own, for want of its file.
    """

    job: Job
    view: View
    excerpt: Excerpt | None = None
    matches: Matches | None = None
    """In place of `excerpt`, for the view `until`."""


class Notice(Struct):
    """A job with news. An empty `summary` means that nothing is new, and `None` its tail."""

    job: Job
    summary: str | None = None
    since: Since | None = None


class Answer(Struct, omit_defaults=True):
    report: Report | None = None
    refusal: Failure | None = None
    """With a report, it says that the job had ended before its input could be sent."""
    seen: Seen | None = None
    """What `report` or `refusal` shows."""
    since: Since | None = None
    """About the job of `report` or `refusal`."""
    errors: list[LoggedError] = []
    notices: list[Notice] = []
    more_notices: int = 0


class Login(Struct):
    """A job that loaded the user's login files, if that did not go well or was not silent."""

    job: Job
    problem: Literal["slow", "unfinished", "noise"]


class Ran(Answer):
    is_own_result: bool = False
    """This very call started the job and saw it end, so no notification is owed."""
    login: Login | None = None
    session_cwd: str | None = None
    """`None` is where the session started."""
    left_directory: bool = False
    """The sandbox hides the session's directory, so the session goes back to its start."""
    lost_changes: bool = False
    unkept_options: list[str] = []
    """Those that the command or the login files set for later commands, as `set -o pipefail`."""
    beside: list[Job] = []
    """Tasks that were running near the job's directory when it started."""
    wanted_a_terminal: bool = False
    fell_silent: bool = False
    replaced: str | None = None
    """The service of this name that was stopped to make way."""


class Waited(Answer):
    outcome: Literal["news", "silent", "stalled", "timeout"] = "news"
    """`stalled`: no job will end or show a new prompt unless somebody acts."""
    jobs: list[Job] = []
    """The first of the jobs, if there is no single one to report."""
    unfinished: int = 0
    old_matches: dict[str, str] = {}
    """For each job, the last line that matches `until` among those that the model has read."""


class Cancelled(Answer):
    stopped: list[Leftover] = []
    had_ended: bool = False
    """There was nothing to stop."""


class Listing(Answer):
    unfinished: list[Job] = []
    unfinished_count: int = 0
    with_leftovers: list[Job] = []
    finished: list[Job] = []
    """Each job's `tail` is only its last line, here and in `unfinished`."""
    outdated: list[str] = []
    """The jobs whose project has changed since they ended."""
    session_cwd: str | None = None


# Requests. `wait` is the longest that the whole call may take.


class ToolOp(Masking[T], kw_only=True):
    unsaved: Seen | None = None
    masked: bool = True

    def only_looks(self) -> bool:
        return False


class ToolQuery(ToolOp[T]):
    def only_looks(self) -> bool:
        return True


class RunShell(ToolOp[Ran], tag="tool_shell"):
    """The job's `cwd` is where the conversation started. Its `extra_env` is not stored."""

    job: JobSpec
    token: Name
    shell_wait: Seconds
    cwd: OsText | None = None
    """For this job alone. It may be relative to the session's directory."""
    ready: CheckReady | None = None
    longer_wait: Seconds = 0
    """After `shell_wait`, the call waits on until this, unless the job falls silent."""
    fresh: bool = False
    only_login: bool = False
    """The session keeps what the login files set, and none of this job's changes."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_sizes("cwd", [self.job.cwd, self.cwd or ""], 4096)


class Recover(ToolOp[Ran], tag="tool_recover"):
    """If the key has started no job, this seals it, and the answer has no report."""

    key: Key
    session: bool = False
    output_limit: Annotated[int, Meta(ge=0, le=OUTPUT_LIMIT)] = OUTPUT_LIMIT


class WaitForJob(ToolQuery[Waited], tag="tool_wait"):
    ids: Ids | None = None
    until: Text | None = None
    keep_waiting: bool = False
    """Even if no job will end by itself."""


class ReadOutput(ToolQuery[Answer], tag="tool_output"):
    id: Name
    line: Positive | None = None
    tail: Positive | None = None
    offset: Count | None = None
    grep: Text | None = None
    context: Count = 0


class TypeInto(ToolOp[Answer], tag="tool_send"):
    """With the `token` of an earlier call, it types nothing and shows the same reply."""

    id: Name
    token: Name
    text: Annotated[str, Meta(max_length=MAX_READ)]
    keys: Annotated[list[Name], Meta(max_length=1000)]
    reply_wait: Seconds
    sandbox: Sandbox | None = None
    """The caller's. It may type only into jobs that have the same."""
    launcher: Launcher = field(default_factory=list)
    """Likewise."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.sandbox:
            paths = [self.sandbox.workspace, *self.sandbox.writable]
            check_sizes("workspace and each writable path", paths, 4000)


class CancelJob(ToolOp[Cancelled], tag="tool_cancel"):
    id: Name
    token: Name


class ListJobs(ToolQuery[Listing], tag="tool_list"):
    session: bool = False


class GetNews(ToolQuery[Answer], tag="news"):
    """Unread results, then new prompts, then a task that has fallen silent.

    It waits for one, or with `or_idle` for no job left.
    """

    limit: Count | None = None
    summaries: bool = False
    or_idle: bool = False
    tasks_only: bool = False


class Summarize(ToolQuery[Notice], tag="summarize"):
    id: Name
    tail: Annotated[str, Meta(max_length=MAX_TEXT)] | None = None
    """The one that the caller has. It stands in for output that has been deleted since."""
    tail_partial: bool = False


class Receipt(Op[None], tag="receipt"):
    seen: Seen


class InheritCalls(Op[None], tag="inherit_calls"):
    """This process now waits for the owner's running calls of a harness's own shell."""

    pid: Positive
