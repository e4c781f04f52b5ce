"""Whether this process can make a sandbox, for the daemon and `sva doctor`. It blocks."""

import subprocess

from . import bubblewrap

_TIMEOUT = 20.0
_TRIAL = ("--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "/bin/sh", "-c", ":")


def obstacle(offline: bool) -> str | None:
    """The cause and the next step, if it cannot. Only a trial can tell."""
    try:
        trial = subprocess.run(
            [*bubblewrap.command(offline), *_TRIAL],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            cwd="/",
            env={},
            timeout=_TIMEOUT,
        )
    except OSError as error:
        return str(error)
    except subprocess.TimeoutExpired:
        return f"bubblewrap did not start in {_TIMEOUT:g} s. Look for a mount that hangs."
    if trial.returncode:
        return f"bubblewrap fails here ({trial.stderr.strip()}). {bubblewrap.ADVICE}"
    return None
