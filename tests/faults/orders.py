"""What a client asks for, and the traces that such a job leaves by itself."""

import os
from contextlib import suppress
from pathlib import Path
from shlex import quote
from typing import Literal, NamedTuple

from msgspec import Struct

FOREVER = "sleep 600"
AMPLE = 600
"""A time limit that no job reaches."""

_FAILURE = 111


class Mark(NamedTuple):
    """A line of a witness file."""

    what: Literal["started", "printed", "ended"]
    attempt: int
    time: float


class Order(Struct, frozen=True):
    key: str
    code: int = 0
    failures: int = 0
    """This many attempts exit with another code, which is not 0."""
    lines: int = 3
    pause: str = ""
    """Shell that runs between the job's first line of output and the rest."""
    ignores_term: bool = False
    wait: float | None = None
    """Submit with `run` and this wait, instead of `start`."""
    cancel: Literal["at once", "once it prints"] | None = None
    after: list[str] = []
    """The keys of earlier orders of the same owner."""
    scheduled: bool = False
    """A schedule starts it, and the client only collects its result."""
    options: dict[str, object] = {}

    def script(self, root):
        return f"""
            {"trap '' TERM" if self.ignores_term else ""}
            mark() {{ echo $1 $attempt $EPOCHREALTIME >> {quote(str(self._witness(root)))}; }}
            folder=${{0%/command}}
            attempt=${{folder##*$SVA_JOB_ID}}
            attempt=${{attempt#.}}
            : ${{attempt:=1}}
            mark started
            : > {quote(f"{root}/tasks")}/$$.$SVA_JOB_ID
            echo {quote(self.key)} $attempt
            mark printed
            {self.pause}
            printf '%s\\n' {{1..{self.lines}}}
            mark ended
            exit $((attempt <= {self.failures} ? {_FAILURE} : {self.code}))
        """

    @property
    def may_time_out(self):
        return self.options.get("timeout", AMPLE) < AMPLE

    def exit_code(self, attempt):
        return _FAILURE if attempt <= self.failures else self.code

    def output(self, attempt):
        return [f"{line}\n" for line in (f"{self.key} {attempt}", *range(1, self.lines + 1))]

    def marks(self, root):
        path = self._witness(root)
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [Mark(what, int(n), float(time)) for what, n, time in map(str.split, lines)]

    def _witness(self, root):
        return Path(root, "witnesses", self.key.replace("/", " "))


def live_tasks(root):
    """The PIDs of the jobs' shells that the kernel reports as alive."""
    live = set()
    for name in os.listdir(f"{root}/tasks"):
        pid, job_id = name.split(".")
        with suppress(FileNotFoundError, ProcessLookupError):
            if job_id.encode() in Path(f"/proc/{pid}/cmdline").read_bytes():
                live.add(int(pid))
                continue
        Path(root, "tasks", name).unlink(missing_ok=True)
    return live
