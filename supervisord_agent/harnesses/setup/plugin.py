"""What the installers have in common. Each step yields a sentence about what it changed.

Each hook loads this file with its profile, so slow modules are imported only where they are used.
"""

import json
import os
import shlex
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import ClassVar

from supervisord_agent_client import Invalid, Unavailable, __version__, whole_file
from supervisord_agent_client.home import SVA, expand_user

from .. import profiles
from ..builtin import Support
from ..profiles import Profile
from .choices import NAME, Choices, require_sdk, runs_sva
from .settings_file import Settings

MARKETPLACE = "supervisord-agent"
PLUGIN_ID = f"{NAME}@{MARKETPLACE}"
MANIFEST = {
    "name": NAME,
    "version": __version__,
    "description": "A shell whose commands are durable jobs",
}
COMMAND_TIMEOUT = 120
RECEIPT = "installed-by.json"
OWN_SHELL_IS_APART = "Its own shell runs commands that are not jobs."
_OWN_SHELL_MAKES_JOBS = "Each command of its own shell is now a job, once it has been approved."
_BESIDE = "beside"
_VERSION = "sva-version"
NAMES = (NAME, f"{NAME}-jobs")
"""sva takes the second name if the user already has something with the first."""


class Plugin(Profile, ABC):
    """A harness that `sva setup --install` can put sva into, with a hook that wakes its model."""

    max_wait = 600
    is_woken = True
    program: ClassVar[str]
    servers_key: ClassVar[str] = "mcpServers"
    """Where the harness's settings list its MCP servers."""
    unregisters_to_update: ClassVar[bool] = True
    """Most harnesses ignore a plugin's new files until it has been removed."""

    @property
    def folder(self) -> Path:
        """Where sva keeps the plugin's files. It exists while the plugin is installed."""
        data = folder_named_by("XDG_DATA_HOME", "~/.local/share")
        return data / "supervisord-agent/plugins" / self.name

    @property
    def builtin_shell(self) -> Support | None:
        """None if sva cannot go under this harness's own shell."""
        return None

    def install(self, choices: Choices) -> Iterator[str]:
        import tempfile

        self._require_program()
        require_sdk()
        choices = choices._replace(server_name=self.server_name())
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        # On a full disk this fails while the earlier plugin is still there.
        with tempfile.TemporaryDirectory(dir=self.folder.parent) as scratch:
            draft = Path(scratch, self.name)
            for name, content in {**self.files(choices), RECEIPT: SVA}.items():
                write(draft / name, content)
            (draft / _VERSION).write_text(__version__)
            if choices.beside:
                (draft / _BESIDE).touch()
            elif self.builtin_shell:
                for name, target in self.builtin_shell.links.items():
                    (draft / name).symlink_to(target)
            if self.folder.exists():
                if self.unregisters_to_update:
                    self.unregister()
                self.folder.rename(Path(scratch, "earlier"))
                yield "Removed the earlier plugin."
            draft.rename(self.folder)
        if choices.server_name != NAME:
            yield f"You have another server named {NAME}, so this one is {choices.server_name}."
        yield from self.register(choices)
        yield from self.remove_merged_by_hand()
        if self.builtin_shell and not choices.beside:
            obstacle = self.builtin_shell_obstacle()
            yield f"{OWN_SHELL_IS_APART} {obstacle}" if obstacle else _OWN_SHELL_MAKES_JOBS

    def uninstall(self) -> Iterator[str]:
        import shutil

        if self.folder.exists():
            if shutil.which(self.program):
                self.unregister()
            shutil.rmtree(self.folder)
            yield "Removed the plugin. Jobs and their output are kept."
        if shutil.which(self.program):
            yield from self.remove_merged_by_hand()

    def builtin_shell_obstacle(self) -> str | None:
        """Why the harness's own shell runs commands that should be jobs."""
        if (support := self.builtin_shell) is None or (self.folder / _BESIDE).exists():
            return None
        if obstacle := support.version_obstacle(self.run("--version")):
            return obstacle
        return support.obstacle_file.read_text() if support.obstacle_file.exists() else None

    def what_is_granted(self, choices: Choices) -> str:
        """The default is for a harness whose rules for its own shell sva cannot follow."""
        if not choices.trust:
            return (
                "It asks before each `shell` and `job_send`. "
                "A headless run cannot ask, so it needs --trust."
            )
        where = (
            "inside sva's sandbox" if choices.sandbox else "as you, outside the harness's sandbox"
        )
        return (
            f"The model may now run any command without asking, {where}. "
            "Your rules for the harness's own shell will not apply."
        )

    def fault(self) -> str | None:
        """Why the installed plugin would not work."""
        python, *_ = json.loads((self.folder / RECEIPT).read_bytes())
        if not os.access(python, os.X_OK):
            return f"Its plugin runs {python}, which is gone."
        self._require_program()
        if python == SVA[0]:
            require_sdk()
        return self.registration_fault()

    @property
    def is_outdated(self) -> bool:
        file = self.folder / _VERSION  # An older plugin may lack it.
        return not file.exists() or file.read_text() != __version__

    def server_name(self) -> str:
        """A name that none of the user's servers has. Raises if the settings cannot be read."""
        files = self.settings_with_servers()
        return free_name("servers", lambda name: self.has_users_server(files, name))

    def has_users_server(self, files: list[Settings], name: str) -> bool:
        entries = (each.get(self.servers_key, name) for each in files)
        return any(entry is not None and not _is_our_server(entry) for entry in entries)

    def remove_merged_by_hand(self) -> Iterator[str]:
        """Remove a set-up that the user copied from `sva setup` into the harness's settings."""
        for settings in self.settings_with_servers():
            if _is_our_server(settings.get(self.servers_key, NAME)):
                yield remove_with_backup(settings, self.remove_server)

    def remove_server(self, settings: Settings) -> None:
        settings.remove(self.servers_key, NAME)
        settings.save()

    @abstractmethod
    def settings_with_servers(self) -> list[Settings]: ...

    @abstractmethod
    def files(self, choices: Choices) -> Mapping[str, object]:
        """The plugin's files, by their paths in `folder`. All but text is written as JSON."""

    @abstractmethod
    def register(self, choices: Choices) -> Iterator[str]: ...

    @abstractmethod
    def unregister(self) -> None:
        """This also works if the user has removed part of the plugin already."""

    @abstractmethod
    def registration_fault(self) -> str | None:
        """Why the harness would not load the plugin."""

    def run(self, *arguments: str, check: bool = True, env: Mapping[str, str] = {}) -> str:
        """Run the harness's own command, away from any project's settings."""
        import subprocess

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
        import shutil

        if not shutil.which(self.program):
            raise Unavailable(f"`{self.program}` is not on PATH. Install it, and try again.")


def plugins() -> dict[str, Plugin]:
    found = map(profiles.load, profiles.NAMES)
    return {each.name: each for each in found if isinstance(each, Plugin)}


def folder_named_by(variable: str, default: str) -> Path:
    return Path(expand_user(os.environ.get(variable) or default)).absolute()


def write(path: Path, content: object) -> None:
    text = content if isinstance(content, str) else json.dumps(content, indent=2)
    whole_file.write(path, (text.rstrip("\n") + "\n").encode())


def free_name(what: str, is_the_users: Callable[[str], bool]) -> str:
    for name in NAMES:
        if not is_the_users(name):
            return name
    raise Invalid(f"You have {what} named {' and '.join(NAMES)}. Rename one, and try again.")


def _is_our_server(entry: object) -> bool:
    match entry:
        case {"command": list(argv)}:
            return runs_sva(argv, "mcp")
        case {"command": program, "args": list(arguments)}:
            return runs_sva([program, *arguments], "mcp")
    return False


def remove_with_backup(settings: Settings, remove: Callable[[Settings], object]) -> str:
    """The old set-up may have had options that the user wants again, so keep a copy."""
    copy = settings.back_up()
    remove(settings)
    path = settings.path
    return f"Removed the set-up that was merged into {path} by hand. The old file is {copy}."
