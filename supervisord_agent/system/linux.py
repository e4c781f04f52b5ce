"""The system calls that the standard library lacks.

Portable builds of Python, such as conda's, also lack pidfds and `posix_spawn(setsid=True)`, which
were left out when they were compiled. The C library that they run on has both.
"""

import ctypes
import os
from _signal import SIG_BLOCK, SIGCHLD, SIGKILL

_PR_SET_PDEATHSIG = 1
_PR_SET_NAME = 15
_PR_SET_CHILD_SUBREAPER = 36
_FALLOC_FL_KEEP_SIZE = 1
_FALLOC_FL_PUNCH_HOLE = 2
_SYS_PIDFD_SEND_SIGNAL = 424
_SYS_PIDFD_OPEN = 434
_POSIX_SPAWN_SETSIGDEF = 0x04
_POSIX_SPAWN_SETSIGMASK = 0x08
_POSIX_SPAWN_SETSID = 0x80
_SIGNALFD_FLAGS = os.O_NONBLOCK | os.O_CLOEXEC
_SIGSET_SIZE = 128
_POINTER_SIZE = ctypes.sizeof(ctypes.c_void_p)
_NEW_DESCRIPTOR = ctypes.c_int(-1)

_libc = ctypes.CDLL(None, use_errno=True)
_libc.memchr.restype = ctypes.c_void_p
_libc.fallocate.argtypes = (ctypes.c_int, ctypes.c_int, ctypes.c_int64, ctypes.c_int64)

_only_sigchld = ctypes.create_string_buffer(_SIGSET_SIZE)
_libc.sigaddset(_only_sigchld, SIGCHLD)
_spawned_pid = (ctypes.c_int * 1)()
# Opaque structures. These buffers are larger than any C library needs.
_file_actions = ctypes.create_string_buffer(256)
_fresh_session = ctypes.create_string_buffer(1024)
_libc.posix_spawnattr_init(_fresh_session)
_libc.posix_spawnattr_setsigdefault(_fresh_session, b"\xff" * _SIGSET_SIZE)
_libc.posix_spawnattr_setsigmask(_fresh_session, bytes(_SIGSET_SIZE))
if _libc.posix_spawnattr_setflags(
    _fresh_session, _POSIX_SPAWN_SETSID | _POSIX_SPAWN_SETSIGDEF | _POSIX_SPAWN_SETSIGMASK
):
    raise ImportError("supervisord-agent needs glibc 2.26 or newer")


def _check(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def spawn(argv: str, environment: str, stdin: int | None, stdout: int, stderr: int) -> int:
    """Start a program in a session of its own, with default signal handling.

    `argv` and `environment` are each a run of NUL-terminated strings.
    """
    arguments = argv.encode(errors="surrogateescape")
    variables = environment.encode(errors="surrogateescape")
    _libc.posix_spawn_file_actions_init(_file_actions)
    failure = (
        (stdin is not None and _give_stdin(stdin))
        or _libc.posix_spawn_file_actions_adddup2(_file_actions, stdout, 1)
        or _libc.posix_spawn_file_actions_adddup2(_file_actions, stderr, 2)
        or _libc.posix_spawn(
            _spawned_pid,
            arguments,
            _file_actions,
            _fresh_session,
            _pointers_into(arguments),
            _pointers_into(variables),
        )
    )
    _libc.posix_spawn_file_actions_destroy(_file_actions)
    if failure:
        raise OSError(failure, os.strerror(failure), argv.partition("\0")[0])
    return int(_spawned_pid[0])


def _give_stdin(descriptor: int) -> int:
    if os.isatty(descriptor):  # A session's leader gains a controlling terminal by opening it.
        path = os.ttyname(descriptor).encode()
        return int(_libc.posix_spawn_file_actions_addopen(_file_actions, 0, path, os.O_RDWR, 0))
    return int(_libc.posix_spawn_file_actions_adddup2(_file_actions, descriptor, 0))


def _pointers_into(strings: bytes) -> bytes:
    """A C array of the strings' addresses, with a null pointer at its end."""
    base = _libc.memchr(strings, strings[0], 1)
    count, start = strings.count(0), 0
    pointers = memoryview(bytearray(_POINTER_SIZE * (count + 1))).cast("P")
    for at in range(count):
        pointers[at] = base + start
        start = strings.index(0, start) + 1
    return pointers.tobytes()


def pidfd_open(pid: int) -> int:
    return _check(_libc.syscall(_SYS_PIDFD_OPEN, pid, 0))


def pidfd_send_signal(pidfd: int, number: int) -> None:
    _check(_libc.syscall(_SYS_PIDFD_SEND_SIGNAL, pidfd, number, None, 0))


def set_name(name: bytes) -> None:
    """Name this process for `ps`, which also takes it out of reach of `pkill python`."""
    _check(_libc.prctl(_PR_SET_NAME, name, 0, 0, 0))


def die_with_parent() -> None:
    _check(_libc.prctl(_PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0))


def become_subreaper() -> None:
    """Inherit orphaned descendants, so that none can slip out of the tree."""
    _check(_libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))


def watch_children() -> int:
    """A descriptor that becomes readable when a child exits. No signal handler runs."""
    _libc.sigprocmask(SIG_BLOCK, _only_sigchld, None)
    _libc.signal(SIGCHLD, None)  # SIG_DFL. With SIG_IGN, exit statuses would be discarded.
    return _check(_libc.signalfd(_NEW_DESCRIPTOR, _only_sigchld, _SIGNALFD_FLAGS))


def punch_hole(descriptor: int, start: int, end: int) -> None:
    """Free a range of a file without moving what follows."""
    mode = _FALLOC_FL_PUNCH_HOLE | _FALLOC_FL_KEEP_SIZE
    _check(_libc.fallocate(descriptor, mode, start, end - start))


def runtime_folder() -> str:
    return f"/run/user/{os.geteuid()}"


def real_directory(path: bytes) -> bytes:
    """The path with its links resolved. Raises `OSError` unless it is a directory."""
    descriptor = os.open(path, os.O_PATH | os.O_DIRECTORY)
    try:
        return os.readlink(b"/proc/self/fd/%d" % descriptor)
    finally:
        os.close(descriptor)
