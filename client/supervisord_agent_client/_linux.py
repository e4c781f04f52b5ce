"""What the client reads from /proc. It cannot use the daemon's `system` package."""

import os
from contextlib import suppress


def umask() -> int:
    # os.umask() can only read the mask by changing it, which would race with other threads.
    status = os.open("/proc/self/status", os.O_RDONLY)
    try:
        return int(os.read(status, 256).partition(b"\nUmask:")[2][:5], 8)
    finally:
        os.close(status)


def is_in_a_limited_job() -> bool:
    with suppress(FileNotFoundError), open("/proc/self/cgroup", "rb") as cgroups:
        return b"/sva.slice/" in cgroups.read()
    return False
