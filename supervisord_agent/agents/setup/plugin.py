"""What the installers have in common. Each step yields a sentence about what it changed."""

import json
import os
import shlex
import shutil
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar

from supervisord_agent import __version__
from supervisord_agent_client import Invalid, Unavailable
from supervisord_agent_client.home import SVA

from ..mcp import require_sdk
from .choices import NAME, Choices

MARKETPLACE = "supervisord-agent"
PLUGIN_ID = f"{NAME}@{MARKETPLACE}"
MANIFEST = {
    "name": NAME,
    "version": __version__,
    "description": "A shell whose commands are durable jobs",
}
COMMAND_TIMEOUT = 120
_RECEIPT = "installed-by.json"


class Plugin(ABC):
    harness: ClassVar[str]
    program: ClassVar[str]
    unregisters_to_update: ClassVar[bool] = True
    """Most harnesses ignore a plugin's new files until it has been removed."""

    @property
    def folder(self) -> Path:
        """Where sva keeps the plugin's files. It exists while the plugin is installed."""
        data = folder_named_by("XDG_DATA_HOME", "~/.local/share")
        return data / "supervisord-agent/plugins" / self.harness

    def install(self, choices: Choices) -> Iterator[str]:
        self._require_program()
        require_sdk()
        if self.folder.exists():
            if self.unregisters_to_update:
                self.unregister()
            shutil.rmtree(self.folder)
            yield "Removed the earlier plugin."
        for name, content in {**self.files(choices), _RECEIPT: SVA}.items():
            write(self.folder / name, content)
        yield from self.register(choices)
        yield from self.remove_merged_by_hand()

    def uninstall(self) -> Iterator[str]:
        if self.folder.exists():
            if shutil.which(self.program):
                self.unregister()
            shutil.rmtree(self.folder)
            yield "Removed the plugin. Jobs and their output are kept."
        if shutil.which(self.program):
            yield from self.remove_merged_by_hand()

    def fault(self) -> str | None:
        """Why the installed plugin would not work."""
        python, *_ = json.loads((self.folder / _RECEIPT).read_bytes())
        if not os.access(python, os.X_OK):
            return f"Its plugin runs {python}, which is gone."
        self._require_program()
        if python == SVA[0]:
            require_sdk()
        return self.registration_fault()

    @abstractmethod
    def files(self, choices: Choices) -> Mapping[str, object]:
        """By their paths in `folder`. Whatever is not text is written as JSON."""

    @abstractmethod
    def register(self, choices: Choices) -> Iterator[str]: ...

    @abstractmethod
    def unregister(self) -> None:
        """This also works if the user has removed part of the plugin already."""

    @abstractmethod
    def registration_fault(self) -> str | None:
        """Why the harness would not load the plugin."""

    @abstractmethod
    def remove_merged_by_hand(self) -> Iterator[str]:
        """Remove a set-up that the user copied from `sva setup` into the harness's settings."""

    def run(self, *arguments: str, check: bool = True, env: Mapping[str, str] = {}) -> str:
        """Run the harness's own command, away from any project's settings."""
        argv = [self.program, *arguments]
        try:
            done = subprocess.run(
                argv,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                cwd="/",
                env={**os.environ, **env},
                timeout=COMMAND_TIMEOUT,
            )
        except subprocess.TimeoutExpired:
            raise Unavailable(f"`{shlex.join(argv)}` hangs. Run it to see why.") from None
        if check and done.returncode != 0:
            said = (done.stderr or done.stdout).strip()[-500:]
            raise Unavailable(f"`{shlex.join(argv)}` failed: {said}\nMend that, and try again.")
        return done.stdout or done.stderr

    def _require_program(self) -> None:
        if not shutil.which(self.program):
            raise Unavailable(f"`{self.program}` is not on PATH. Install it, and try again.")


def folder_named_by(variable: str, default: str) -> Path:
    return Path(os.environ.get(variable) or default).expanduser().absolute()


def write(path: Path, content: object) -> None:
    """Write in place, which keeps a file's mode and a symlink. Many people link their settings."""
    text = (
        content if isinstance(content, str) else json.dumps(content, indent=2, ensure_ascii=False)
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text.rstrip("\n") + "\n", encoding="utf-8")


def read_settings(path: Path, parse: Callable[[str], Any] = json.loads) -> dict[str, Any]:
    """A file that does not mention sva counts as empty, even if it cannot be parsed."""
    text = path.read_text("utf-8-sig", errors="replace") if path.exists() else ""
    if NAME not in text and "supervisord_agent" not in text:
        return {}
    try:
        return dict(parse(text))
    except (ValueError, TypeError) as error:
        raise Invalid(
            f"Cannot tell whether {path} has an older set-up of sva: {error}. "
            "If it has, remove that by hand."
        ) from None


def remove_with_backup(path: Path, remove: Callable[[], object]) -> str:
    """The old set-up may have had options that the user wants again, so keep a copy."""
    copy = shutil.copy(path, path.with_name(f"{path.name}.before-sva"))
    remove()
    return f"Removed the set-up that was merged into {path} by hand. The old file is {copy}."
