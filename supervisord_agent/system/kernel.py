"""What this kernel offers. gVisor, old kernels and seccomp profiles each lack something."""

import os

from . import linux


def boot_id() -> str:
    try:
        with open("/proc/sys/kernel/random/boot_id") as file:
            return file.read().strip()
    except FileNotFoundError:  # gVisor has only the time of the boot.
        with open("/proc/stat") as file:
            return next(line for line in file if line.startswith("btime")).split()[1]


def pid_namespace() -> str:
    """Unique among the namespaces that exist now, on this boot."""
    try:
        return os.readlink("/proc/self/ns/pid")
    except FileNotFoundError:  # A kernel built without namespaces.
        return "pid:[]"


def has_pidfd() -> bool:
    try:
        pidfd = linux.pidfd_open(os.getpid())
        try:
            linux.pidfd_send_signal(pidfd, 0)
        finally:
            os.close(pidfd)
    except OSError:
        return False
    return True


def proc_is_ours() -> bool:
    """A new PID namespace keeps the old /proc, with the old PIDs, until it mounts its own."""
    return os.readlink("/proc/self") == str(os.getpid())


def shows_system_calls() -> bool:
    return os.path.exists("/proc/self/syscall")
