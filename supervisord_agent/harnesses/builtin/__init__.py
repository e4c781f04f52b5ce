"""Making each call of a harness's built-in shell a job.

The harness approves a call and starts its shell, as it would without sva. Just before that, sva's
plugin leaves a *ticket* for the call, and names it in `SVA_CALL`. The shell reads `handover.sh`
first, which runs `shim.py`. The shim has the daemon start the same shell again as a job, prints
that job's output, and exits with its code. With no ticket, or if no job can have started, the
harness's shell goes on to run the command itself.
"""

import re
import shlex
import sys
from pathlib import Path
from typing import NamedTuple

_PYTHON, _SOURCE = "sva-shim", "shim-source"


class Support(NamedTuple):
    """What sva needs of one harness to go under its shell."""

    tested_version: str
    plugin_folder: Path

    @property
    def obstacle_file(self) -> Path:
        """It says why the harness's latest session ran commands itself, or is empty."""
        return self.plugin_folder / "obstacle"

    @property
    def links(self) -> dict[str, Path]:
        """Through these, the shim runs under no name that a model's `pkill python` would match."""
        return {_PYTHON: Path(sys.executable), _SOURCE: Path(__file__).parent}

    def handover_script(self) -> str:
        """On one line, because a harness may put it in front of the command."""
        # An import uses cached bytecode, which a script would not.
        source = str(self.plugin_folder / _SOURCE)
        program = f"import sys; sys.path.append({source!r}); import shim; shim.main()"
        command = shlex.join([str(self.plugin_folder / _PYTHON), "-IS", "-c", program])
        lines = map(str.strip, Path(__file__).with_name("handover.sh").read_text().splitlines())
        return " ".join(line for line in lines if line[0] != "#").replace("@SHIM@", command)

    def version_obstacle(self, text: str) -> str | None:
        """A later patch release counts as known. If it has changed, a ticket just stays unused."""
        found, tested = (_version_in(each) for each in (text, self.tested_version))
        if found[:2] == tested[:2] and found >= tested:
            return None
        return (
            f"Its version is {text.strip() or 'unknown'}, and sva knows only "
            f"{self.tested_version} and its later patch releases."
        )


def _version_in(text: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", text)[:3]]
