"""The systemd units that can serve a user's home: where they are, and how to control them."""

import os
import pwd
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from .home import Home
from .protocol.errors import Unavailable

Answer = subprocess.CompletedProcess[str]

DEFAULT_HOME = ".local/state/supervisord-agent"
_TIMEOUT = 100.0  # systemd gives up on a start or a stop after 90 s.


class Unit:
    """A user unit of the caller or, if `user` is given, the system unit for that user."""

    def __init__(self, user: str | None = None, role: str = "", kind: str = "service") -> None:
        self.user = user
        if user is None:
            self.name = self.file_name = f"supervisord-agent{role}.{kind}"
            # Not $XDG_CONFIG_HOME: the manager does not see what a shell's profile sets.
            self.folder = Path(os.path.expanduser("~/.config/systemd/user"))
        else:
            self.name = f"supervisord-agent{role}@{user}.{kind}"
            self.file_name = f"supervisord-agent{role}@.{kind}"
            self.folder = Path("/etc/systemd/system")
        self.scope = "--user" if user is None else "--system"
        self.drop_in = self.folder / f"{self.name}.d" / "install.conf"

    @property
    def enabled(self) -> bool:
        return any(self.folder.glob(f"*.wants/{self.name}"))

    def serves(self, home: Home) -> bool:
        """Whether the unit is enabled and runs the daemon of `home`. Reads only its files."""
        if not self.enabled:
            return False
        try:
            return variable("SVA_HOME", str(home)) in self.drop_in.read_text("utf-8").splitlines()
        except FileNotFoundError:  # A unit that was copied by hand has no drop-in.
            return home.path == Home(Path(f"~{self.user or ''}", DEFAULT_HOME)).path

    def systemctl(self, *arguments: str, patience: float = _TIMEOUT) -> Answer:
        return run("systemctl", self.scope, "--no-ask-password", *arguments, patience=patience)


def unit_serving(home: Home) -> Unit | None:
    """The caller's installed unit, if it serves `home`."""
    units = [Unit()]
    with suppress(KeyError):  # A container's user may have no name.
        units.append(Unit(pwd.getpwuid(os.geteuid()).pw_name))
    return next((unit for unit in units if unit.serves(home)), None)


def run(*command: str, patience: float = _TIMEOUT) -> Answer:
    """Run one of systemd's tools."""
    try:
        return subprocess.run(
            command,
            env=with_manager(os.environ),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=patience,
        )
    except subprocess.TimeoutExpired:
        raise Unavailable(
            f"`{' '.join(command)}` took over {patience:g} s. See `systemctl status`."
        ) from None


def with_manager(environment: Mapping[str, str]) -> dict[str, str]:
    """Add the variable that locates the user's manager. cron, su and some harnesses omit it."""
    return {**environment, "XDG_RUNTIME_DIR": f"/run/user/{os.geteuid()}"}


def variable(name: str, value: str) -> str:
    """The line of a unit file that sets an environment variable."""
    return f"Environment={quote(f'{name}={value}')}"


def quote(text: str) -> str:
    """Quote a word for a unit file. A command line also needs the prefix `:` to keep `$` as is."""
    escapes = {code: f"\\x{code:02x}" for code in [*range(0x20), 0x7F]}
    escapes |= {ord("\\"): "\\\\", ord('"'): '\\"', ord("%"): "%%"}
    return f'"{text.translate(escapes)}"'
