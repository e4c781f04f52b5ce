"""PID 1 of a sandbox: it starts the job's shell, reports how that ended, and reaps the rest.

bubblewrap's own PID 1 would turn a signal into an exit code, and give the shell no session of its
own. The job cannot signal this process, and the sandbox lasts until its last child has ended.
Another program's sandbox has a PID 1 of its own, so there this process is only a subreaper.

Its arguments are the job's directory, and the descriptors that it holds open for the prelude.

Its stdout is a socket to the keeper:

1. The shell-to-be writes the byte 0, or 1 if it cannot enter the job's directory. Any text in
   place of that says why the job cannot start.
2. The keeper sends the order, and only then can the job run.
3. When the shell has ended, this process writes one line: exit code, CPU seconds, peak memory,
   and whether other processes are left.
"""

import _signal
import marshal
import os
import sys

_KEEPER = 1
_PR_SET_CHILD_SUBREAPER = 36


def _become_shell(cwd: str, held: list[int]) -> None:
    os.setsid()
    try:
        os.chdir(cwd)
    except OSError:
        os.write(_KEEPER, b"\1")
        os.read(_KEEPER, 1)  # Until the keeper kills it, so that no exit is reported.
        os._exit(1)
    os.write(_KEEPER, b"\0")
    with open(_KEEPER, "rb", closefd=False) as order:
        argv, environment, streams, terminal = marshal.loads(order.read())
    for number, descriptor in enumerate(streams):
        os.dup2(descriptor, number)
    if terminal:  # A session's leader gains a controlling terminal by opening it.
        os.dup2(os.open(terminal, os.O_RDWR), 0)
    for descriptor in {*streams, *held} - {0}:
        os.close(descriptor)
    for number in (_signal.SIGPIPE, _signal.SIGXFSZ):  # Python ignores these.
        _signal.signal(number, _signal.SIG_DFL)
    _signal.pthread_sigmask(_signal.SIG_SETMASK, [])
    os.execve(argv[0], argv, environment)


def _has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def main() -> None:
    _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals())  # As from `pkill python`.
    if os.getpid() != 1:
        import ctypes  # Imported late, because it is slow.

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))
    held = sorted(map(int, sys.argv[2:]))
    if (shell := os.fork()) == 0:
        _become_shell(sys.argv[1], held)
    for below, above in zip([2, *held], [*held, os.sysconf("SC_OPEN_MAX")], strict=True):
        os.closerange(below + 1, above)
    cpu_seconds, max_rss = 0.0, 0
    while True:
        try:
            pid, status, usage = os.wait4(-1, 0)
        except ChildProcessError:
            os._exit(0)
        cpu_seconds += usage.ru_utime + usage.ru_stime
        max_rss = max(max_rss, usage.ru_maxrss * 1024)
        if pid == shell:
            shell, code = 0, os.waitstatus_to_exitcode(status)
            os.write(_KEEPER, f"{code} {cpu_seconds} {max_rss} {_has_children():d}\n".encode())


if __name__ == "__main__":
    main()
