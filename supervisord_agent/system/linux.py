"""What this kernel offers, and the system calls that Python lacks, or conda's build of it."""

import _socket
import ctypes
import errno
import os
import select
from _signal import SIG_BLOCK, SIGCHLD, SIGKILL
from collections.abc import Callable, Iterable

_PR_SET_PDEATHSIG = 1
_PR_SET_NAME = 15
_PR_SET_CHILD_SUBREAPER = 36
_PR_GET_CHILD_SUBREAPER = 37
_FALLOC_FL_KEEP_SIZE = 1
_FALLOC_FL_PUNCH_HOLE = 2
_IN_ATTRIB = 0x4
_IN_MOVE_SELF = 0x800
_SYS_PIDFD_SEND_SIGNAL = 424
_SYS_PIDFD_OPEN = 434
_SO_PEERPIDFD = 77
_AT_FDCWD = -100
_STATX_BTIME = 0x800
PACKETS = _socket.SOCK_SEQPACKET  # Such a socket keeps each message whole.
SIGSET_SIZE = 128
CLOCK_BOOTTIME = 7
F_SETPIPE_SZ = 1031
_O_PATH = 0o10000000

libc = ctypes.CDLL(None, use_errno=True)
libc.fallocate.argtypes = (ctypes.c_int, ctypes.c_int, ctypes.c_int64, ctypes.c_int64)

# Made once, because each keeper would pay for them with pages of memory.
_only_sigchld = ctypes.create_string_buffer(SIGSET_SIZE)
libc.sigaddset(_only_sigchld, SIGCHLD)
_NEW_SIGNALFD = (ctypes.c_int(-1), _only_sigchld, os.O_NONBLOCK | os.O_CLOEXEC)

HAS_SUBREAPERS = libc.prctl(_PR_GET_CHILD_SUBREAPER, ctypes.byref(ctypes.c_int()), 0, 0, 0) == 0


class Descriptor(int):
    """A file descriptor that can be closed as a file can."""

    __slots__ = ()

    def close(self, *_: object) -> None:
        os.close(self)

    def __enter__(self) -> int:
        return self

    __exit__ = close


def check(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def read_at(path: str, offset: int = 0, count: int = 1 << 16) -> bytes:
    with Descriptor(os.open(path, os.O_RDONLY | os.O_NONBLOCK)) as file:
        return os.pread(file, count, offset)


def is_readable(descriptor: int, seconds: float = 0) -> bool:
    poller = select.poll()
    poller.register(descriptor, select.POLLIN)
    return bool(poller.poll(1000 * max(0, seconds)))


def memfd_create(name: bytes) -> int:
    """A file in memory, whose descriptor a child inherits."""
    return check(libc.memfd_create(name, 0))


def pidfd_open(pid: int) -> Descriptor:
    return Descriptor(check(libc.syscall(_SYS_PIDFD_OPEN, pid, 0)))


def pidfd_send_signal(pidfd: int, number: int) -> None:
    check(libc.syscall(_SYS_PIDFD_SEND_SIGNAL, pidfd, number, None, 0))


def soft_limit(pid: int, kind: int) -> int:
    """A resource limit of any process of ours, or -1 if it has none."""
    limits = (ctypes.c_int64 * 2)()
    check(libc.prlimit(pid, kind, None, limits))
    return int(limits[0])


def _socket_option(descriptor: int, option: int) -> int:
    """Its first field. This needs no socket object, so it suits a library's descriptor."""
    value = (ctypes.c_int * 3)()  # gVisor refuses less room than this.
    size = ctypes.byref(ctypes.c_uint(ctypes.sizeof(value)))
    check(libc.getsockopt(descriptor, _socket.SOL_SOCKET, option, value, size))
    return int(value[0])


def peer_pid(connection: int) -> int:
    """The process at the other end of a Unix socket, or 0 if it is outside our PID namespace."""
    return _socket_option(connection, _socket.SO_PEERCRED)


def peer_has_exited(connection: int) -> bool:
    """Even if its PID is in use again. Linux before 6.5 cannot tell, and then this is false."""
    try:
        with Descriptor(_socket_option(connection, _SO_PEERPIDFD)) as pidfd:
            return is_readable(pidfd)
    except OSError as error:
        return error.errno != errno.ENOPROTOOPT


def set_name(name: bytes) -> None:
    """Name this process for `ps`, which also takes it out of reach of `pkill python`."""
    check(libc.prctl(_PR_SET_NAME, name, 0, 0, 0))


def overwrite(address: int, data: bytes) -> None:
    ctypes.memmove(address, data, len(data))


def die_with_parent() -> None:
    check(libc.prctl(_PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0))


def become_subreaper() -> None:
    """Inherit orphaned descendants, so that none can slip out of the tree."""
    check(libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))


def watch_children() -> Descriptor:
    """A descriptor that becomes readable when a child exits. No signal handler runs."""
    libc.sigprocmask(SIG_BLOCK, _only_sigchld, None)
    libc.signal(SIGCHLD, None)  # SIG_DFL. With SIG_IGN, exit statuses would be discarded.
    return Descriptor(check(libc.signalfd(*_NEW_SIGNALFD)))


def watch_for_removal(
    files: Iterable[os.PathLike[str]], folders: Iterable[os.PathLike[str]]
) -> int:
    """A descriptor that becomes readable when a file may have gone, or a folder has moved."""
    inotify = check(libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))
    try:
        for file in files:  # Deleting a file that is open changes only its count of links.
            check(libc.inotify_add_watch(inotify, os.fsencode(file), _IN_ATTRIB | _IN_MOVE_SELF))
    except OSError:
        os.close(inotify)
        raise
    for folder in folders:  # This fails for a folder that we may enter but not list.
        libc.inotify_add_watch(inotify, os.fsencode(folder), _IN_MOVE_SELF)
    return inotify


def punch_hole(descriptor: int, hole: range) -> bool:
    """Free a range of a file without moving what follows. False if its file system never can."""
    mode = _FALLOC_FL_PUNCH_HOLE | _FALLOC_FL_KEEP_SIZE
    failed = libc.fallocate(descriptor, mode, hole.start, len(hole))
    return not failed or ctypes.get_errno() != errno.EOPNOTSUPP


def birth_time(path: str) -> int:
    """In nanoseconds, or 0 if the file system or the C library does not tell."""
    found = ctypes.create_string_buffer(256)  # A struct statx.
    statx = getattr(libc, "statx", None)
    if statx is None or statx(_AT_FDCWD, os.fsencode(path), 0, _STATX_BTIME, found) < 0:
        return 0
    words, times = memoryview(found.raw).cast("I"), memoryview(found.raw).cast("q")
    return times[10] * 10**9 + words[22] if words[0] & _STATX_BTIME else 0


def runtime_folder() -> str:
    return f"/run/user/{os.geteuid()}"


def path_of(descriptor: int) -> bytes:
    """Where an open file is, with no link in the path."""
    return os.readlink(b"/proc/self/fd/%d" % descriptor)


def follow_directory(path: str | bytes) -> tuple[Descriptor, str]:
    """A descriptor, and a short path that leads this process to the directory wherever it moves."""
    descriptor = Descriptor(os.open(path, _O_PATH | os.O_DIRECTORY))
    return descriptor, f"/proc/self/fd/{descriptor}"


def packet_socket(path: str, join: Callable[[_socket.socket, str], None]) -> _socket.socket:
    """`join` binds or connects. An address is at most 107 bytes, so it gets a shorter path."""
    folder, _, name = path.rpartition("/")
    descriptor, short_path = follow_directory(folder)
    with descriptor:
        new = _socket.socket(_socket.AF_UNIX, PACKETS | _socket.SOCK_NONBLOCK)
        try:
            join(new, f"{short_path}/{name}")
        except OSError:
            new.close()
            raise
        return new


def boot_id() -> str:
    try:
        return read_at("/proc/sys/kernel/random/boot_id").decode().strip()
    except FileNotFoundError:  # gVisor has only the time of the boot.
        with open("/proc/stat") as file:
            return next(line for line in file if line.startswith("btime")).split()[1]


def pid_namespace() -> str:
    """Unique among the namespaces that exist now, on this boot."""
    link = "/proc/self/ns/pid"  # A kernel can be built without namespaces.
    return os.readlink(link) if os.path.lexists(link) else "pid:[]"


def has_pidfd() -> bool:
    try:
        with pidfd_open(os.getpid()) as pidfd:
            pidfd_send_signal(pidfd, 0)
    except OSError:
        return False
    return True


def obstacle() -> str | None:
    """Why no daemon can run here. A new PID namespace keeps the old /proc until it mounts one."""
    if os.readlink("/proc/self") == str(os.getpid()):
        return None
    return (
        "A daemon cannot keep track of jobs here, because /proc shows another PID namespace. "
        "Mount a new one (`unshare --mount-proc`, `bwrap --proc /proc`), or start it outside."
    )


def weaknesses() -> list[str]:
    """A sentence for each thing that sva does less well here, as under gVisor or seccomp."""
    found = []
    if not has_pidfd():
        found.append(
            "It has no pidfds, so a signal could reach a process that has only just taken over "
            "the PID of a job's process."
        )
    if not HAS_SUBREAPERS:
        found.append(
            "It has no subreapers, so cancels and time limits miss an orphan that has left its "
            "job's process group and cleared its environment."
        )
    if not os.path.exists("/proc/self/syscall"):
        found.append(
            "It does not show what a process waits for, so sva cannot tell that a job needs input."
        )
    return found
