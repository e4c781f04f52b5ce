"""On the PYTHONPATH, this takes from a Python program what Linux has and macOS lacks.

Only psutil may still read /proc, since a Mac has its own build of it.
"""

import _socket
import errno
import os
import re
import select
import selectors
import signal
import socket
import sys
import time

import psutil  # noqa: F401

MAX_SOCKET_PATH = 103
LINUX_ONLY = {
    os: r"(event|mem|timer|pid)fd.*|O_(PATH|TMPFILE|DIRECT|NOATIME)|P_PIDFD|pipe2|splice|.*xattr"
    r"|sched_[gs]etaffinity|fdatasync|posix_fa.*|copy_file_range|getrandom|[gs]etres[ug]id|waitid",
    select: r"(?i)epoll.*|POLLRDHUP",
    signal: r"pidfd.*|sigwaitinfo|sigtimedwait|SIGRT.*|SIGPWR",
    socket: r"SOCK_(NONBLOCK|CLOEXEC|SEQPACKET)|SO_(PEERCRED|PASSCRED)|MSG_NOSIGNAL",
    time: r"CLOCK_(BOOTTIME|TAI)",
}
LINUX_ONLY[_socket] = LINUX_ONLY[socket]
LINUX_CALLS = re.compile(r"prctl|fallocate|syscall|(event|mem|timer|signal|pid)fd.*|inotify.*")


def called_by_psutil():
    frame = sys._getframe()
    while frame and not frame.f_globals.get("__name__", "").startswith("psutil"):
        frame = frame.f_back
    return frame is not None


def hide_proc(path):
    if re.match(r"b?'?/(proc|sys)\b", str(path)) and not called_by_psutil():
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)


def audit(event, arguments):
    if event in ("open", "os.listdir", "os.scandir"):
        hide_proc(arguments[0])
    elif event == "ctypes.dlsym" and LINUX_CALLS.fullmatch(arguments[1]):
        raise AttributeError(f"symbol not found: {arguments[1]}")
    elif event in ("socket.connect", "socket.bind") and arguments[0].family == socket.AF_UNIX:
        path = os.fsencode(arguments[1])
        if len(path) > MAX_SOCKET_PATH or path.startswith(b"\0"):
            raise OSError(f"A Mac has no such socket address: {path}")


def readlink(path, real=os.readlink, **options):
    hide_proc(path)
    return real(path, **options)


for module, pattern in LINUX_ONLY.items():
    for name in [name for name in vars(module) if re.fullmatch(pattern, name)]:
        delattr(module, name)
selectors.DefaultSelector = selectors.PollSelector
darwin = os.uname_result(("Darwin", *os.uname()[1:]))
os.uname, os.readlink = lambda: darwin, readlink
sys.addaudithook(audit)
