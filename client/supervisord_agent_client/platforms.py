"""What sva needs. The daemon needs Linux, and a client of another host needs only POSIX."""

import os
from contextlib import suppress

from .protocol.errors import Invalid

_SYSTEM = os.uname().sysname
IS_LINUX = _SYSTEM == "Linux"


def require_linux() -> None:
    """Call this before anything that runs, reaches or inspects a daemon on this machine."""
    if not IS_LINUX:
        raise Invalid(
            f"The daemon runs only on Linux and this is {_SYSTEM}, so install sva on a Linux "
            "machine and name it with --host, host= or SVA_HOST."
        )


def missing_extra(extra: str) -> Invalid:
    return Invalid(
        f"This needs the extra `{extra}`. In sva's clone, run `pip install './client[{extra}]'`, "
        "or for the `sva` command, `uv tool install --force '.[all]'`."
    )


def reported_umask() -> int | None:
    """None where /proc does not tell, as under gVisor or on a Mac."""
    with suppress(OSError, ValueError), open("/proc/self/status", "rb", buffering=0) as status:
        return int(status.read(256).partition(b"\nUmask:")[2][:5], 8)
    return None


def is_in_a_limited_job() -> bool:
    with suppress(FileNotFoundError), open("/proc/self/cgroup", "rb") as cgroups:
        return b"/sva.slice/" in cgroups.read()
    return False
