"""Starting the job's shell with posix_spawn(3).

It calls the C library, because portable builds of Python, such as conda's, lack `setsid=True`.
"""

import ctypes
import os
import resource
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from supervisord_agent.system.linux import SIGSET_SIZE, libc

NO_INPUT = 0  # The keeper's own stdin, which is /dev/null.
_POSIX_SPAWN_SETSIGDEF = 0x04
_POSIX_SPAWN_SETSIGMASK = 0x08
_POSIX_SPAWN_SETSID = 0x80
_POINTER_SIZE = ctypes.sizeof(ctypes.c_void_p)

libc.memchr.restype = ctypes.c_void_p
_spawned_pid = (ctypes.c_int * 1)()
# Opaque structures. These buffers are larger than any C library needs.
_file_actions = ctypes.create_string_buffer(256)
_fresh_session = ctypes.create_string_buffer(1024)
libc.posix_spawnattr_init(_fresh_session)
libc.posix_spawnattr_setsigdefault(_fresh_session, b"\xff" * SIGSET_SIZE)
libc.posix_spawnattr_setsigmask(_fresh_session, bytes(SIGSET_SIZE))
if libc.posix_spawnattr_setflags(
    _fresh_session, _POSIX_SPAWN_SETSID | _POSIX_SPAWN_SETSIGDEF | _POSIX_SPAWN_SETSIGMASK
):
    raise ImportError("supervisord-agent needs glibc 2.26 or newer")


def script(name: str) -> str:
    """The text of one of this package's scripts. Read it on import, while the archive is open."""
    return __loader__.get_data(f"{os.path.dirname(__file__)}/{name}").decode()  # type: ignore[name-defined, no-any-return]


def in_new_session(argv: str, environment: str, streams: tuple[int, int, int]) -> int:
    """Start a program in a session of its own, with default signal handling.

    `argv` and `environment` are each a run of NUL-terminated strings.
    """
    arguments = argv.encode(errors="surrogateescape")
    variables = environment.encode(errors="surrogateescape")
    pointers = _pointers_into(arguments), _pointers_into(variables)
    stdin, stdout, stderr = streams
    libc.posix_spawn_file_actions_init(_file_actions)
    failure = (
        (stdin != NO_INPUT and _give_stdin(stdin))
        or libc.posix_spawn_file_actions_adddup2(_file_actions, stdout, 1)
        or libc.posix_spawn_file_actions_adddup2(_file_actions, stderr, 2)
        or libc.posix_spawn(_spawned_pid, arguments, _file_actions, _fresh_session, *pointers)
    )
    libc.posix_spawn_file_actions_destroy(_file_actions)
    if failure:
        raise OSError(failure, os.strerror(failure), argv.partition("\0")[0])
    return int(_spawned_pid[0])


@contextmanager
def soft_limits(wanted: Iterable[tuple[int, int]]) -> Iterator[None]:
    """A child inherits them, as far as our hard limits allow. -1 is no limit."""
    own = {kind: resource.getrlimit(kind) for kind, _ in wanted}
    try:
        for kind, soft in wanted:
            hard = own[kind][1]
            resource.setrlimit(kind, (soft if hard < 0 or 0 <= soft < hard else hard, hard))
        yield
    finally:
        for kind, limits in own.items():
            resource.setrlimit(kind, limits)


def for_execve(argv: str, environment: str) -> tuple[list[bytes], dict[bytes, bytes]]:
    """The same, for one of this package's scripts to pass to `os.execve`."""
    arguments, variables = (os.fsencode(each).split(b"\0")[:-1] for each in (argv, environment))
    return arguments, dict(each.split(b"=", 1) for each in variables)


def _give_stdin(descriptor: int) -> int:
    if os.isatty(descriptor):  # A session's leader gains a controlling terminal by opening it.
        path = os.ttyname(descriptor).encode()
        return int(libc.posix_spawn_file_actions_addopen(_file_actions, 0, path, os.O_RDWR, 0))
    return int(libc.posix_spawn_file_actions_adddup2(_file_actions, descriptor, 0))


def _pointers_into(strings: bytes) -> bytes:
    """A C array of the strings' addresses, with a null pointer at its end."""
    base = libc.memchr(strings, strings[0], 1)
    count, start = strings.count(0), 0
    pointers = memoryview(bytearray(_POINTER_SIZE * (count + 1))).cast("P")
    for at in range(count):
        pointers[at] = base + start
        start = strings.index(0, start) + 1
    return pointers.tobytes()
