"""Installing and removing the systemd units.

The units are copied as shipped. All that differs between installations goes in a drop-in.
"""

import os
import pwd
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from supervisord_agent import prerequisites
from supervisord_agent.settings import load_settings
from supervisord_agent_client import Invalid, Unavailable, systemd, whole_file
from supervisord_agent_client.home import SVA, Home
from supervisord_agent_client.systemd import Unit

T = TypeVar("T")

_SHIPPED = Path(__file__).with_name("units")
_SAVED_OPTIONS = "# For the next installation: "
# Jobs that a fleet starts inherit the relay's environment, which should be that of a login.
_LOGIN_SHELL = ("/bin/bash", "-lc", 'exec "$@"', "sva-relay")
_SETTINGS_VARIABLES = ("SVA_CONFIG", "XDG_CONFIG_HOME")


class Pause(msgspec.Struct, frozen=True):
    """What the timer runs, and after how many quiet seconds."""

    command: str
    quiet: float
    users: bool = False
    """Whether people count as activity. A timer that was installed without this keeps that."""


class Installation:
    """The caller's user units or, with `user`, the system units for that user."""

    def __init__(self, user: str | None) -> None:
        if user is not None and not re.fullmatch(r"\w[\w.-]*", user, re.ASCII):
            raise Invalid(f"{user!r} cannot be part of a unit's name. Install a user unit instead.")
        self.user = user
        self.daemon = Unit(user)
        self.check = Unit(user, "-idle")
        self.timer = Unit(user, "-idle", "timer")
        self.relay = Unit(user, "-relay")

    def home(self, given: str | None) -> Home:
        """The home to serve. For another user, the caller's environment does not apply."""
        if self.user is None or given is not None:
            return Home(given)
        return Home(Path(_account(self.user).pw_dir, systemd.DEFAULT_HOME))

    def write(
        self, folder: Path, home: Home, pause: Pause | None, relay: list[str] | None = None
    ) -> list[Unit]:
        """Write the files, and return the units to enable. `relay` is the flags of `sva relay`."""
        # A unit does not inherit the caller's environment, so pass on where the files are.
        environment = [systemd.variable("SVA_HOME", str(home))]
        for name in _SETTINGS_VARIABLES if self.user is None else ():
            if path := os.path.expanduser(os.environ.get(name, "")):
                environment.append(systemd.variable(name, os.path.abspath(path)))
        drop_ins = {self.daemon: [*_command("daemon", "--take-over"), *environment]}
        if pause is not None:
            quiet = f"{pause.quiet:.3f}s"
            flags = [f"--for={quiet}", "--hold=1m", f"--exec={pause.command}"]
            idle = _command("idle", "--users", *flags) if pause.users else _command("idle", *flags)
            note = _SAVED_OPTIONS + msgspec.json.encode(pause).decode()
            drop_ins[self.check] = [*idle, *environment, note]
            drop_ins[self.timer] = ["OnActiveSec=", f"OnActiveSec={quiet}", "OnUnitInactiveSec=1m"]
        if relay is not None:
            command = _command("relay", f"--home={home}", *relay, through=_LOGIN_SHELL)
            note = _SAVED_OPTIONS + msgspec.json.encode(relay).decode()
            drop_ins[self.relay] = [*command, *environment, note]
        umask = os.umask(0o022)  # A user's clients read the drop-in that root wrote.
        try:
            for unit, lines in drop_ins.items():
                drop_in = folder / unit.drop_in.relative_to(unit.folder)
                section = "[Timer]" if unit is self.timer else "[Service]"
                heading = "# Written by `sva service install`. Make changes with `systemctl edit`."
                whole_file.write(drop_in, "\n".join([heading, section, *lines, ""]).encode())
                shipped = (_SHIPPED / unit.file_name).read_bytes()
                # A link here leads to a package's copy of the unit, or is a mask.
                whole_file.write(folder / unit.file_name, shipped, follow_link=False)
        finally:
            os.umask(umask)
        return [unit for unit in drop_ins if unit is not self.check]

    def install(
        self, home: Home, pause: Pause | None, relay: list[str] | None = None
    ) -> list[Unit]:
        """Returns the units that were started. The new daemon takes over from a running daemon."""
        # First, because an old systemd may have no user managers to reach.
        if (found := prerequisites.systemd()).is_too_old:
            raise Unavailable(f"{found} {found.fix} Or do without: the daemon starts on demand.")
        self._require_manager()
        self._require_program()
        if self.user is None:
            load_settings()
        # Rewrite an existing timer too. Otherwise it would keep checking the old, unused home.
        units = self.write(
            self.daemon.folder,
            home,
            pause or _saved_options(self.check, Pause),
            relay or _saved_options(self.relay, list[str]),
        )
        asked_for = {self.daemon: True, self.timer: pause, self.relay: relay}
        units = [unit for unit in units if asked_for[unit] or unit.enabled]
        self._systemctl("daemon-reload")
        self._systemctl("enable", *(unit.name for unit in units))
        for unit in units:
            if unit.systemctl("restart", unit.name).returncode:
                raise Unavailable(
                    f"{unit.name} is installed, but did not start. "
                    f"`journalctl {unit.scope} -u {unit.name}` says why."
                )
        return units

    def uninstall(self) -> list[Unit]:
        """Returns the units that were there. Jobs run on, and lingering stays as it is."""
        units = [self.relay, self.timer, self.check, self.daemon]
        # A template file alone does not count, because it may be there for other users.
        found = [
            unit
            for unit in units
            if unit.enabled or unit.drop_in.exists() or (unit.folder / unit.name).exists()
        ]
        if not found:
            return []
        self._require_manager()
        self._systemctl("disable", "--now", *(unit.name for unit in found))
        for unit in found:
            unit.drop_in.unlink(missing_ok=True)
            with suppress(OSError):  # The folder stays if the user has other drop-ins in it.
                unit.drop_in.parent.rmdir()
            instances = unit.file_name.replace("@", "@?*")
            uses = [*unit.folder.glob(f"*.wants/{instances}"), *unit.folder.glob(f"{instances}.d")]
            if self.user is None or not uses:
                (unit.folder / unit.file_name).unlink(missing_ok=True)
        self._systemctl("daemon-reload")
        return found

    def linger(self, turn_on: bool) -> bool:
        """Whether the user's manager runs with nobody logged in. Turning it on may be refused."""
        uid = str(os.geteuid() if self.user is None else _account(self.user).pw_uid)
        if turn_on and not lingers(uid):
            systemd.run("loginctl", "--no-ask-password", "enable-linger", uid)
        return lingers(uid)

    def _require_manager(self) -> None:
        if self.user is not None and os.geteuid() != 0:
            raise Invalid("System units need root. Use sudo, or leave out --system.")
        try:
            answer = self.daemon.systemctl("show", "--property=Version")
            cause = answer.stderr.strip() if answer.returncode else None
        except FileNotFoundError:
            cause = "there is no systemctl"
        if cause is not None:
            raise Unavailable(
                f"Cannot reach systemd ({cause}). Where it runs, log in directly, or first run "
                f"`sudo loginctl enable-linger {os.geteuid()}`. Elsewhere no service is needed, "
                "as the daemon starts on demand."
            )

    def _require_program(self) -> None:
        """Check that the unit can run sva, before the unit replaces a daemon that works."""
        command, home = [*SVA, "--version"], Path.home()
        if self.user is not None:
            account = _account(self.user)
            identity = [f"--reuid={account.pw_uid}", f"--regid={account.pw_gid}", "--init-groups"]
            command = ["setpriv", *identity, *command]
            home = Path(account.pw_dir)
        tried = subprocess.run(
            command, env={"HOME": str(home)}, cwd="/", capture_output=True, errors="replace"
        )
        if tried.returncode:
            raise Invalid(
                f"A unit could not run {sys.executable}: {tried.stderr.strip()[-300:]}. Install "
                "supervisord-agent where its user can read it, with no need for PYTHONPATH."
            )

    def _systemctl(self, *arguments: str) -> None:
        if (answer := self.daemon.systemctl(*arguments)).returncode:
            raise Unavailable(
                f"`systemctl {self.daemon.scope} {' '.join(arguments)}` failed: "
                f"{answer.stderr.strip()} Mend that, and run this again."
            )


def _account(user: str) -> pwd.struct_passwd:
    try:
        return pwd.getpwnam(user)
    except KeyError:
        raise Invalid(f"There is no user {user!r}. Give a login name.") from None


def lingers(uid: str) -> bool:
    return systemd.run("loginctl", "show-user", "--value", "-p", "Linger", uid).stdout == "yes\n"


def _saved_options(unit: Unit, kind: type[T]) -> T | None:
    """The options that the last installation noted in the unit's drop-in."""
    with suppress(FileNotFoundError, msgspec.DecodeError):
        note = unit.drop_in.read_text("utf-8").rpartition(f"\n{_SAVED_OPTIONS}")[2]
        return msgspec.json.decode(note.partition("\n")[0], type=kind)
    return None


def _command(*arguments: str, through: tuple[str, ...] = ()) -> list[str]:
    if not sys.executable.isprintable() or re.search(r"""['"\\]""", sys.executable):
        raise Invalid(
            f"systemd runs no program with a quote or a backslash in its path: {sys.executable}. "
            "Install supervisord-agent in another folder."
        )
    command = [*through, *SVA, *arguments]
    program, *words = command
    return ["ExecStart=", f"ExecStart={' '.join(map(systemd.quote, [f':{program}', *words]))}"]
