"""What this kernel offers. gVisor, old kernels and seccomp profiles each lack something."""

import os

from . import linux


def boot_id() -> str:
    try:
        return linux.read_at("/proc/sys/kernel/random/boot_id").decode().strip()
    except FileNotFoundError:  # gVisor has only the time of the boot.
        with open("/proc/stat") as file:
            return next(line for line in file if line.startswith("btime")).split()[1]


def pid_namespace() -> str:
    """Unique among the namespaces that exist now, on this boot."""
    link = "/proc/self/ns/pid"  # A kernel can be built without namespaces.
    return os.readlink(link) if os.path.lexists(link) else "pid:[]"


def has_pidfd() -> bool:
    try:
        with linux.pidfd_open(os.getpid()) as pidfd:
            linux.pidfd_send_signal(pidfd, 0)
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
    """A sentence for each thing that sva does less well on this kernel."""
    found = []
    if not has_pidfd():
        found.append(
            "It has no pidfds, so a signal could reach a process that has only just taken over "
            "the PID of a job's process."
        )
    if not linux.HAS_SUBREAPERS:
        found.append(
            "It has no subreapers, so cancels and time limits miss an orphan that has left its "
            "job's process group and cleared its environment."
        )
    if not os.path.exists("/proc/self/syscall"):
        found.append(
            "It does not show what a process waits for, so sva cannot tell that a job needs input."
        )
    return found
