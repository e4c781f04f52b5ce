"""What the client reads from /proc. It cannot use the daemon's `system` package."""

from contextlib import suppress


def reported_umask() -> int | None:
    """None where /proc does not tell, as under gVisor or on a Mac."""
    with suppress(OSError, ValueError), open("/proc/self/status", "rb", buffering=0) as status:
        return int(status.read(256).partition(b"\nUmask:")[2][:5], 8)
    return None


def is_in_a_limited_job() -> bool:
    with suppress(FileNotFoundError), open("/proc/self/cgroup", "rb") as cgroups:
        return b"/sva.slice/" in cgroups.read()
    return False
