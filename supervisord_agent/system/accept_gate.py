"""Deciding when a library's thread may accept a connection.

libzmq accepts whenever its listener is readable, aborts the process if no descriptor is left, and
has no option to pause. Reacting to its connections would lose the race against a burst. So we
switch the listener off in libzmq's epoll set, and switch it on for one event at a time.
"""

import ctypes
import os
import platform
import re
import select
import time
from contextlib import suppress

from .linux import check, libc

_EPOLL_CTL_MOD = 3
_REGISTRATION_TIMEOUT = 5.0


class _EpollEvent(ctypes.Structure):
    _layout_ = "ms"  # Python 3.14 wants this with `_pack_`. It changes nothing here.
    _pack_ = 4 if platform.machine() == "x86_64" else 0
    _fields_ = (("events", ctypes.c_uint32), ("data", ctypes.c_uint64))


class AcceptGate:
    def __init__(self, poller: int, listener: int, data: int) -> None:
        self._poller = poller
        self._listener = listener
        self._data = data

    def admit_one(self) -> None:
        """Calling it again before the connection is accepted admits no more."""
        self._watch(select.EPOLLIN)

    def shut(self) -> None:
        self._watch(0)

    def _watch(self, events: int) -> None:
        event = _EpollEvent(events | select.EPOLLONESHOT, self._data)
        check(libc.epoll_ctl(self._poller, _EPOLL_CTL_MOD, self._listener, ctypes.byref(event)))


def is_possible() -> bool:
    """The kernel must list an epoll set's entries, which gVisor does not."""
    with select.epoll() as probe, select.epoll() as entry:
        probe.register(entry)
        return _entry_data(probe.fileno(), entry.fileno()) is not None


def install(listener: int) -> AcceptGate | None:
    """Shut a listener that another thread is about to watch. Nobody must be able to connect yet."""
    if not is_possible():
        return None
    deadline = time.monotonic() + _REGISTRATION_TIMEOUT
    while time.monotonic() < deadline:
        for descriptor in map(int, os.listdir("/proc/self/fd")):
            if (data := _entry_data(descriptor, listener)) is not None:
                gate = AcceptGate(descriptor, listener, data)
                gate.shut()
                return gate
        select.select([], [], [], 0.001)  # `time.sleep` fails under libfaketime.
    return None


def _entry_data(poller: int, watched: int) -> int | None:
    """What the owner of an epoll set stored with `watched`. Changing the entry must keep it."""
    with suppress(OSError):
        if os.readlink(f"/proc/self/fd/{poller}") == "anon_inode:[eventpoll]":
            with open(f"/proc/self/fdinfo/{poller}") as info:
                entry = re.search(rf"^tfd: +{watched} .*?data: +(\w+)", info.read(), re.MULTILINE)
            return int(entry[1], 16) if entry else None
    return None
