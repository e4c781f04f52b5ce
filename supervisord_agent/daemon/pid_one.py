"""`sva daemon` as a container's first process. When that process exits, the kernel kills the rest.

So it runs the daemon as its child, and starts another whenever that one ends. It reaps orphans.
When it is told to stop, it stops every job first.
"""

import os
import signal
import socket
import sys
import threading
import time
from contextlib import ExitStack, closing, suppress

from supervisord_agent.files import hold
from supervisord_agent.files.job_folder import folders_with_sockets
from supervisord_agent.keeper import protocol
from supervisord_agent.system import linux
from supervisord_agent_client import SvaError
from supervisord_agent_client.home import SVA, Home

_SERVING = signal.SIGUSR1
_SIGNALS = {_SERVING, signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP}
_IS_OUR_CHILD = "SVA_UNDER_PID_ONE"
_EXPLAINED_FAILURE = 125
_PAUSE = 1.0  # Before a daemon that has ended is started again.
_GRACE = 5.0
_REASON = "Stopped because its container was told to stop."
# With the grace period, these fit in the 10 s that Docker waits before it kills the container.
_HOLD_TIMEOUT = 0.5
_KILL_TIMEOUT = 2.0
_LAST_GRACE = 2.0


def run(home: Home, take_over: bool) -> int:
    """Returns the exit code."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
    has_served = False
    # A client in this container may have been quicker to start a daemon.
    daemon = _start_daemon(home, take_over or not is_served_from_outside(home))
    while True:
        got = signal.sigwaitinfo(_SIGNALS) if daemon else signal.sigtimedwait(_SIGNALS, _PAUSE)
        if got is None:
            # Two containers that share a home must not take it from each other without end.
            daemon = None if is_served_from_outside(home) else _start_daemon(home, take_over=True)
        elif got.si_signo == _SERVING:
            has_served = True
        elif got.si_signo != signal.SIGCHLD:
            _stop_everything(home)
            return 0
        elif (code := _reap(daemon)) is not None:
            # Trying again will not mend a bad setting. Later, leaving would kill the jobs.
            if code == _EXPLAINED_FAILURE and not has_served:
                return code
            daemon = None


def tell_serving() -> None:
    """The daemon calls this once clients can connect."""
    if _IS_OUR_CHILD in os.environ and os.getppid() == 1:
        os.kill(1, _SERVING)


def daemon_command(home: Home, take_over: bool) -> list[str]:
    return [*SVA, "daemon", f"--home={home}", *(["--take-over"] if take_over else [])]


def _start_daemon(home: Home, take_over: bool) -> int | None:
    argv, environment = daemon_command(home, take_over), os.environ | {_IS_OUR_CHILD: "1"}
    try:
        # In a group of its own, so that a Ctrl-C reaches only this process.
        return os.posix_spawn(argv[0], argv, environment, setpgroup=0, setsigmask=())
    except OSError as error:
        print(f"sva: cannot start the daemon, and will try again: {error}", file=sys.stderr)
        return None


def is_served_from_outside(home: Home) -> bool:
    with suppress(OSError, SvaError), socket.socket(socket.AF_UNIX) as control:
        control.setblocking(False)
        control.connect(home.endpoint("control").removeprefix("ipc://"))
        return not linux.peer_pid(control.fileno())
    return False


def _reap(daemon: int | None) -> int | None:
    """Reap every child that has ended. Returns the daemon's exit code, if it is one of them."""
    code = None
    with suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == daemon:
                code = os.waitstatus_to_exitcode(ended[1])
    return code


def _stop_everything(home: Home) -> None:
    """The daemon goes last, so that it records the jobs' results and tells those who wait."""
    print(f"Stopping every job, as the container ends. Each has {_GRACE:g} s.", file=sys.stderr)
    with ExitStack() as until_the_end:
        _hold_queued_jobs(home, until_the_end)
        with suppress(OSError):
            _stop_jobs(home, _GRACE)
            _stop_jobs(home, 0)  # Any that a keeper was just then starting.
        _stop_the_rest()


def _stop_the_rest() -> None:
    """The daemon, and what no keeper's socket leads to, such as the jobs of a deleted home."""
    deadline = time.monotonic() + _LAST_GRACE
    with suppress(ProcessLookupError, ChildProcessError):
        os.kill(-1, signal.SIGTERM)
        while (left := deadline - time.monotonic()) > 0:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                signal.sigtimedwait({signal.SIGCHLD}, left)


def _hold_queued_jobs(home: Home, until: ExitStack) -> None:
    """On a thread, because `sva idle` may have the hold, and be waiting for this very stop."""

    def take() -> None:
        with suppress(OSError):
            until.enter_context(hold.locked(str(home)))

    with suppress(RuntimeError):  # The container is out of processes.
        (taking := threading.Thread(target=take, daemon=True)).start()
        taking.join(_HOLD_TIMEOUT)


def _stop_jobs(home: Home, grace: float) -> None:
    """A keeper hangs up once its job's processes are gone and the result is recorded."""
    deadline = time.monotonic() + grace + _KILL_TIMEOUT
    keepers = []
    for folder in folders_with_sockets(str(home)):
        with suppress(OSError):
            if (keeper := folder.connect()) is None:
                continue
            if linux.peer_pid(keeper.fileno()):
                protocol.send(keeper, "stop", grace=grace, reason=_REASON)
                keepers.append((folder, keeper))
            else:  # Its job is in another container.
                keeper.close()
    for folder, keeper in keepers:
        with closing(keeper), suppress(OSError):
            keeper.settimeout(max(0, deadline - time.monotonic()))
            while protocol.receive(keeper) is not None:
                keeper.settimeout(max(0, deadline - time.monotonic()))
        folder.sync_exit()
