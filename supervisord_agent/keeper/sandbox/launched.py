"""Another program's sandbox, such as Codex's. The job's `launcher` is a command that makes it.

    keeper -> launcher -> ... -> init.py -> the job's shell

The launcher gets none of the job's variables, and must pass its descriptors on.
"""

import os
from contextlib import suppress
from typing import cast

from supervisord_agent.files.formats import LauncherSpec, LaunchSpec
from supervisord_agent.files.job_folder import JobFolder
from supervisord_agent.system.linux import Descriptor

from ..scope import Scope
from .sandbox import Sandbox


class Launched(Sandbox):
    advice = "Its launcher must be able to run sva's Python."

    def __init__(self, folder: JobFolder, launch_spec: LaunchSpec, scope: Scope | None) -> None:
        super().__init__(folder, launch_spec, scope)
        self._spec = cast(LauncherSpec, launch_spec["sandbox"])
        self._reports: dict[str, Descriptor] = {}
        """The files that the prelude writes, by the variable in which it has each one's path."""

    def before_prelude(self) -> str:
        """sva's home is read-only in there, so it writes through descriptors that `init.py` holds.

        The shell itself cannot hold them, because a script may use any number for its own files.
        """
        self._reports["__sva_secrets"] = self._folder.open("secrets")
        self._reports["__sva_failures"] = self._folder.open("pipelines")
        with suppress(FileNotFoundError):
            self._reports["__sva_record"] = Descriptor(os.open(self._spec["record"], os.O_WRONLY))
        paths = (f"{name}=/proc/$__sva_init/fd/{file:d}" for name, file in self._reports.items())
        # Not $PPID, because the sandbox may show the machine's /proc.
        return f"read -r _ _ _ __sva_init _ </proc/self/stat; {' '.join(paths)}\n"

    def close(self) -> None:
        for report in self._reports.values():
            report.close()
        super().close()

    def _enter(self, terminal: str | None) -> tuple[int, str, str | None]:
        for report in self._reports.values():
            os.set_inheritable(report, True)
        argv = self._spec["launcher"]
        if libraries := os.environ.get("LD_LIBRARY_PATH"):  # Python may need them.
            argv = [*argv, "/usr/bin/env", f"LD_LIBRARY_PATH={libraries}"]
        return self._spawn(argv, *self._reports.values()), "", terminal and "/proc/self/fd/0"
