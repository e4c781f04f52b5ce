"""What a client asks for, and the traces that such a job leaves by itself."""

import os
from contextlib import suppress
from pathlib import Path
from shlex import quote
from typing import Literal

from msgspec import Struct

FOREVER = "sleep 600"


class Order(Struct, frozen=True):
    key: str
    code: int = 0
    lines: int = 3
    pause: str = ""
    """Shell that runs between the job's first line of output and the rest."""
    ignores_term: bool = False
    wait: float | None = None
    """Submit with `run` and this wait, instead of `start`."""
    cancel: Literal["at once", "once it prints"] | None = None
    options: dict[str, object] = {}

    def script(self, root):
        witness = quote(f"{root}/witnesses/{self.key}")
        return f"""
            {"trap '' TERM" if self.ignores_term else ""}
            echo started >> {witness}
            : > {quote(f"{root}/tasks")}/$$.$SVA_JOB_ID
            echo {quote(self.key)}
            echo printed >> {witness}
            {self.pause}
            printf '%s\\n' {{1..{self.lines}}}
            echo ended >> {witness}
            exit {self.code}
        """

    def output(self):
        return "".join(f"{line}\n" for line in (self.key, *range(1, self.lines + 1)))

    def witness(self, root):
        path = Path(root, "witnesses", self.key)
        return path.read_text().split() if path.exists() else []


def live_tasks(root):
    """The PIDs of the jobs' shells that are alive, by the kernel's word."""
    live = set()
    for name in os.listdir(f"{root}/tasks"):
        pid, job_id = name.split(".")
        with suppress(FileNotFoundError, ProcessLookupError):
            if job_id.encode() in Path(f"/proc/{pid}/cmdline").read_bytes():
                live.add(int(pid))
                continue
        Path(root, "tasks", name).unlink(missing_ok=True)
    return live
