"""A job with limits: its own transient systemd scope, with the keeper outside it.

The keeper spawns `systemd-run --scope`, which becomes `enter_scope.py`, which becomes the job's
shell. It is one process throughout, so the PID and the exit status are the job's own.

systemd removes a scope as soon as it is empty, and the count of out-of-memory kills with it. So
each scope has a slice to itself, which inherits that count and stays until the keeper stops it.
"""

import marshal
import os
import sys
from contextlib import suppress

from supervisord_agent.files.formats import ExitRecord
from supervisord_agent.system import linux

from . import spawn

_ENTER = spawn.script("enter_scope.py")
_NOT_ENTERED = "systemd gave it no scope for its limits. Its output says why."
_PROPERTIES = {
    "memory": ("MemoryMax={}", "MemorySwapMax=0"),  # Swap would evade the limit.
    "cpu": ("CPUQuota={:.1%}",),
    "max_processes": ("TasksMax={}",),
}
# The files of its cgroup that prove each limit.
_FILES = {"memory": "memory.max", "cpu": "cpu.max", "max_processes": "pids.max"}


class Scope:
    def __init__(self, job_id: str, limits: dict[str, float]) -> None:
        self._name = f"sva-{job_id}_{os.getpid()}"  # Each attempt has its own keeper.
        self._limits = limits
        # An anonymous file: anyone can read an argv, and the job's variables may hold secrets.
        self._exchange = linux.memfd_create(b"sva-job")
        self._order_size = 0

    def wrap(self, argv: str, environment: str) -> tuple[str, str]:
        """What to spawn in place of the job's own `argv` and `environment`."""
        files, properties = [], []
        for name, limit in self._limits.items():
            files.append(_FILES[name])
            properties += [template.format(limit) for template in _PROPERTIES[name]]
        order = marshal.dumps((self._name, files, *spawn.for_execve(argv, environment)))
        self._order_size = os.write(self._exchange, order)
        return _tool(
            *("systemd-run", "--scope", "--collect", *(f"--property={p}" for p in properties)),
            *(f"--unit={self._name}.scope", f"--slice={self._name}.slice"),
            f"--description=Job {self._name}",
            *(sys.executable, "-I", "-S", "-c", _ENTER, str(self._exchange)),
        )

    def explain(self, exit_record: ExitRecord) -> ExitRecord:
        """Correct the exit record of a job that never entered its scope, or ran out of memory."""
        report = self._report()
        if report.startswith("/"):
            counts = _counts(f"{report}/memory.events")
            if counts.get("oom_kill") and counts.get("oom") and "memory" in self._limits:
                exit_record["memory_limit_hit"] = int(self._limits["memory"])
        elif exit_record["why"] == "exited" and exit_record.get("signal") is None:
            return {
                "why": "not_started",
                "finished_at": exit_record["finished_at"],
                "output_bytes": exit_record["output_bytes"],
                "error": report or _NOT_ENTERED,
            }
        return exit_record

    def failure(self) -> str:
        """Why `enter_scope.py` did not go on, if it has said so."""
        return "" if (report := self._report()).startswith("/") else report

    def close(self) -> None:
        """Ask systemd to remove the slice. The keeper is about to exit, so it does not wait."""
        # Stopping a slice kills its processes, and any that are still there are not the job's.
        if not _counts(f"{self._report()}/cgroup.events").get("populated"):
            os.set_inheritable(self._exchange, False)
            with suppress(OSError), linux.Descriptor(os.open(os.devnull, os.O_WRONLY)) as nowhere:
                stop = _tool("systemctl", "stop", f"{self._name}.slice")
                spawn.in_new_session(*stop, (spawn.NO_INPUT, nowhere, nowhere))
        os.close(self._exchange)

    def _report(self) -> str:
        """From `enter_scope.py`: the slice's cgroup, why the job did not start, or nothing."""
        return os.fsdecode(os.pread(self._exchange, 4096, self._order_size))


def _tool(name: str, *arguments: str) -> tuple[str, str]:
    """The argv and the environment for one of systemd's tools."""
    argv = ("/usr/bin/env", name, "--user", "--quiet", "--no-ask-password", *arguments)
    path = f"{os.environ.get('PATH', os.defpath)}:{os.defpath}"
    return "\0".join(argv) + "\0", f"PATH={path}\0XDG_RUNTIME_DIR={linux.runtime_folder()}\0"


def _counts(path: str) -> dict[str, int]:
    with suppress(OSError), open(path) as file:
        return {name: int(count) for name, count in map(str.split, file)}
    return {}
