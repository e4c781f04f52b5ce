"""Timestamps, and the machine's time zone."""

import os
import time

NEVER = float("inf")


def timestamp(from_now: float = 0) -> str:
    """The time in RFC 3339. The width is fixed, so timestamps sort as text."""
    seconds, nanoseconds = divmod(time.time_ns() + int(from_now * 1e9), 10**9)
    to_the_second = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))
    return f"{to_the_second}.{nanoseconds // 1000:06d}Z"


def local_timezone() -> str:
    """A zone's name, a POSIX rule, or the path of a zone file that has no name."""
    named = os.environ.get("TZ", "/etc/localtime").removeprefix(":") or "UTC"
    if not named.startswith("/"):
        return named
    if not os.path.exists(named):
        return "UTC"
    _, in_database, name = os.path.realpath(named).rpartition("/zoneinfo/")
    return name if in_database else named
