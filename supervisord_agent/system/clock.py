"""Timestamps, and the machine's time zone."""

import os
import time

NEVER = float("inf")

_RFC_3339 = "%04d-%02d-%02dT%02d:%02d:%02d.%06dZ"


def timestamp(from_now: float = 0) -> str:
    """The time in RFC 3339. The width is fixed, so timestamps sort as text."""
    seconds, nanoseconds = divmod(time.time_ns() + int(from_now * 1e9), 10**9)
    # strftime would be slower: it checks the time zone's file on every call.
    return _RFC_3339 % (*time.gmtime(seconds)[:6], nanoseconds // 1000)


def local_timezone() -> str:
    named = os.environ.get("TZ", "").removeprefix(":") or "/etc/localtime"
    if not named.startswith("/"):
        return named
    if not os.path.exists(named):
        return "UTC"
    return os.path.realpath(named).rpartition("zoneinfo/")[2]
