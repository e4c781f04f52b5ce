"""The argv for a `host=`: the system's `ssh`, with a login shell in front of sva."""

import os
import re
import shlex
import subprocess

from ..hosts import shown
from ..protocol.errors import Invalid, Unavailable
from .argv import ArgvCarrier, explain_missing_sva, find_sva, last_line
from .tunnel import Absent, Broken, Refused, Silent, Tunnel

_SSH_FAILED = 255

# sshd does not load the profile, so we run sva through a login shell (sh for csh, which has no
# `-l -c`, and behind a gateway that names no shell). The profile must not read our stdin. It may
# replace PATH, so we search the old one too.
_AFTER_PROFILE = f'{find_sva("$PATH:$SVA_SSH_PATH")}; unset SVA_SSH_PATH; exec "$sva" %s <&3 3<&-'
_BEFORE_PROFILE = (
    "case $SHELL in *csh|'') shell=/bin/sh;; *) shell=$SHELL;; esac; "
    'SVA_SSH_PATH=$PATH; export SVA_SSH_PATH; exec "$shell" -l -c "$0" 3<&0 </dev/null'
)
_EXEC_SH = ["exec", "/bin/sh", "-c"]

_OPTIONS = [
    "-oBatchMode=yes",
    "-oClearAllForwardings=yes",  # Configured forwardings belong to the user's own sessions.
    "-oControlMaster=no",  # This still goes through the user's master connection, if one is open.
    "-oLogLevel=ERROR",
    "-oRemoteCommand=none",
    "-oRequestTTY=no",
]
# An ssh before 8.7 refuses these, so each is given only if `ssh -G` lists it.
_NEWER_OPTIONS = {"forkafterauthentication": "no", "sessiontype": "default", "stdinnull": "no"}

# A ProxyCommand passes the host to a shell as %h and %r, so `--` alone does not make it safe.
_NOT_IN_A_HOST = re.compile(r"""(^|[@/])-|[\s'"`$;&|<>(){}]|^(?!ssh:)\w+://""")

# The first matching pattern wins, because ssh prints "Connection closed" after a jump host's error.
_CAUSES: list[tuple[bytes, type[Unavailable], str]] = [
    (
        rb"Permission denied \(|Too many authentication failures",
        Refused,
        "{host} refused the login: {said} sva cannot answer prompts, so use a key that needs none, "
        "an ssh agent, or an open ControlMaster connection.",
    ),
    (
        rb"Host key verification failed",
        Refused,
        "The host key of {host} is unknown or has changed. Run `ssh {host}` once to check it.",
    ),
    (
        rb"Could not resolve hostname|Name or service not known",
        Absent,
        "The host {host} is unknown: {said} Check the name, and ~/.ssh/config.",
    ),
    (
        rb"connect to host|open failed|timed out",
        Absent,
        "Cannot connect to {host}: {said} Check that it is up, and that `ssh {host}` works.",
    ),
]


class SshCarrier(ArgvCarrier):
    def __init__(self, host: str, patience: float) -> None:
        is_text = isinstance(host, str) and host and host.isprintable()
        if not is_text or _NOT_IN_A_HOST.search(host) or shown(host) != host:
            raise Invalid(
                f"{shown(str(host))!r} is not a host. Give NAME, USER@NAME, ssh://USER@NAME:PORT "
                "or nats://SERVER:PORT/BOX, and put any ssh options in ~/.ssh/config."
            )
        super().__init__(["ssh"], host, patience)
        self.silence = f"{host} does not answer. Check that `ssh {host} true` returns."
        self.hang = f"The login hangs. Check that `ssh {host}` works."
        self._through_master: Tunnel | None = None
        """The last tunnel, if it went through the user's own master connection."""

    def _script(self, arguments: str) -> str:
        after_profile = shlex.join([*_EXEC_SH, _AFTER_PROFILE % arguments])
        return shlex.join([*_EXEC_SH, _BEFORE_PROFILE, after_profile])

    def _plan(self, tunnel: Tunnel) -> tuple[list[str], float]:
        settings = self._settings()
        connect_timeout = max(5, round(self._patience / 3))
        options = [f"-o{key}={value}" for key, value in _NEWER_OPTIONS.items() if key in settings]
        options.append(f"-oConnectTimeout={connect_timeout}")
        limit = max(self._patience, 2 * connect_timeout)
        # A master with a dead link accepts the session and hangs. Leave time to pass over it.
        last, self._through_master = self._through_master, None
        if last is not None and isinstance(last.failure, Silent):
            options.append("-oControlPath=none")
        elif os.path.exists(settings.get("controlpath", "")):
            self._through_master, limit = tunnel, connect_timeout
        return ["ssh", *_OPTIONS, *options, "--", self.name], limit

    def _settings(self) -> dict[str, str]:
        command = ["ssh", "-G", *_OPTIONS, "--", self.name]
        try:
            listed = subprocess.run(
                command,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                start_new_session=True,
                timeout=self._patience,
            )
        except FileNotFoundError:
            raise Refused(
                f"Cannot reach {self.name}, as no `ssh` is on the PATH. Install OpenSSH's client."
            ) from None
        except subprocess.TimeoutExpired:
            raise Broken(f"`{shlex.join(command)}` hangs. Find out why.") from None
        if listed.returncode:
            raise Refused(
                f"ssh refuses its settings for {self.name}: {last_line(listed.stderr)} "
                "Correct the name, or ~/.ssh/config."
            )
        lines = os.fsdecode(listed.stdout).splitlines()
        return {name: value for name, _, value in (line.partition(" ") for line in lines)}

    def _explain_exit(self, code: int, stderr: bytes, ran: bool, was_open: bool) -> Unavailable:
        host, said = self.name, last_line(stderr)
        if was_open:  # Once sva has answered, any exit is a dropped link.
            code = _SSH_FAILED
        if 0 <= code < _SSH_FAILED and not ran:  # As from a gateway whose box is paused.
            return Absent(
                f"The login to {host} ended with code {code} before it ran a command: {said} "
                f"Check that the box is running, and that `ssh {host} echo ok` prints ok."
            )
        if refusal := explain_missing_sva(host, code, said):
            return refusal
        if 0 <= code < _SSH_FAILED:
            return Refused(
                f"The login to {host} ended with code {code} before sva answered: {said} "
                "Check that sva runs there, and that the shell's profile does not exit or exec."
            )
        for pattern, kind, message in _CAUSES:
            if line := re.search(rb".*(%s).*" % pattern, stderr):
                return kind(message.format(host=host, said=last_line(line[0])))
        dropped = Broken(f"The link to {host} dropped: {said} Check that `ssh {host}` works.")
        dropped.box = None if was_open else "absent"  # A proxy hangs up for a box that is paused.
        return dropped
