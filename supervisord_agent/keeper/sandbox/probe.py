"""Whether this process can make a sandbox, for the daemon and `sva doctor`. It blocks."""

import re
import subprocess
from contextlib import suppress

from .mount_table import bubblewrap

_OLDEST = (0, 4, 0)
_TIMEOUT = 20.0
_TRIAL = ("--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "/bin/sh", "-c", ":")
_APPARMOR_SWITCH = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns"
_ALLOW_IN_APPARMOR = (
    "AppArmor restricts user namespaces here. Allow them for bubblewrap alone, with the profile "
    "bwrap-userns-restrict. On Ubuntu 24.04: `sudo apt install apparmor-profiles && sudo cp "
    "/usr/share/apparmor/extra-profiles/bwrap-userns-restrict /etc/apparmor.d/ && "
    "sudo apparmor_parser -r /etc/apparmor.d/bwrap-userns-restrict`."
)
_ALLOW_IN_KERNEL = "It needs user namespaces: check the sysctl user.max_user_namespaces."
_ALLOW_OUTSIDE = (
    "If the daemon is in a container or another sandbox, allow them there, or run "
    "`sva daemon --detach --take-over` outside it."
)


def obstacle(offline: bool) -> str | None:
    """The cause and the next step, if it cannot. Only a trial can tell."""
    try:
        command = bubblewrap(offline)
        version = re.findall(r"\d+", _run(command[0], "--version").stdout)[:3]
        if version and tuple(map(int, version)) < _OLDEST:
            return (
                f"{command[0]} is bubblewrap {'.'.join(version)}, and sva needs "
                f"{'.'.join(map(str, _OLDEST))} or later. Upgrade it."
            )
        trial = _run(*command, *_TRIAL)
    except OSError as error:
        return str(error)
    except subprocess.TimeoutExpired:
        return f"bubblewrap did not start in {_TIMEOUT:g} s. Look for a mount that hangs."
    if not trial.returncode:
        return None
    advice = _ALLOW_IN_KERNEL
    with suppress(OSError), open(_APPARMOR_SWITCH) as switch:
        if switch.read().strip() == "1":
            advice = _ALLOW_IN_APPARMOR
    return f"bubblewrap fails here ({trial.stderr.strip()}). {advice} {_ALLOW_OUTSIDE}"


def _run(*command: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        errors="replace",
        cwd="/",
        env={},
        timeout=_TIMEOUT,
    )
