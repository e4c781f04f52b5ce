"""`sva daemon` as a container's first process. When that process exits, the kernel kills the rest.

So it runs the daemon as its child, and starts another whenever that one ends. It reaps orphans.
When it is told to stop, it stops every job first.
"""

import os
import signal
import sys
import threading
import time
from contextlib import ExitStack, closing, suppress

from supervisord_agent.files import hold
from supervisord_agent.files.job_folder import folders_with_sockets
from supervisord_agent.keeper import protocol
from supervisord_agent_client.home import SVA, Home

_SIGNALS = {signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP}
_EXPLAINED_FAILURE = 125
_RESTART_PAUSE = 1.0
_GRACE = 5.0
_REASON = "Stopped because its container was told to stop."
# With the grace period, these fit in the 10 s that Docker waits before it kills the container.
_HOLD_TIMEOUT = 0.5
_KILL_TIMEOUT = 2.0
_DAEMON_TIMEOUT = 2.0


def run(home: Home, take_over: bool) -> int:
    """Returns the exit code."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
    daemon: int | None = _start_daemon(home, take_over)
    while True:
        got = (
            signal.sigwaitinfo(_SIGNALS)
            if daemon
            else signal.sigtimedwait(_SIGNALS, _RESTART_PAUSE)
        )
        if got is None:
            daemon = _start_daemon(home, take_over=True)  # A client may have started one meanwhile.
        elif got.si_signo != signal.SIGCHLD:
            _stop_everything(home, daemon)
            return 0
        elif (code := _reap(daemon)) is not None:
            # Trying again will not mend a bad setting, but leaving would kill the jobs.
            if code == _EXPLAINED_FAILURE and not _has_jobs(home):
                return code
            daemon = _start_daemon(home, take_over=True) if code == 0 else None


def _start_daemon(home: Home, take_over: bool) -> int | None:
    argv = [*SVA, "daemon", f"--home={home}", *["--take-over"] * take_over]
    try:
        # In a group of its own, so that a Ctrl-C reaches only this process.
        return os.posix_spawn(argv[0], argv, os.environ, setpgroup=0, setsigmask=())
    except OSError as error:
        print(f"sva: cannot start the daemon, and will try again: {error}", file=sys.stderr)
        return None


def _reap(daemon: int | None) -> int | None:
    """Reap every child that has ended. Returns the daemon's exit code, if it is one of them."""
    code = None
    with suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == daemon:
                code = os.waitstatus_to_exitcode(ended[1])
    return code


def _has_jobs(home: Home) -> bool:
    with suppress(OSError):
        return any(folder.keeper_listens() for folder in folders_with_sockets(str(home)))
    return False


def _stop_everything(home: Home, daemon: int | None) -> None:
    """The daemon goes last, so that it records the jobs' results and tells those who wait."""
    print(f"Stopping every job, as the container ends. Each has {_GRACE:g} s.", file=sys.stderr)
    with ExitStack() as until_the_end:
        _hold_queued_jobs(home, until_the_end)
        with suppress(OSError):
            _stop_jobs(home, _GRACE)
            _stop_jobs(home, 0)  # Any that a keeper was just then starting.
        if daemon is not None:
            os.kill(daemon, signal.SIGTERM)
            while _reap(daemon) is None and signal.sigtimedwait({signal.SIGCHLD}, _DAEMON_TIMEOUT):
                pass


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
            if (keeper := folder.connect()) is not None:
                protocol.send(keeper, "stop", grace=grace, reason=_REASON)
                keepers.append((folder, keeper))
    for folder, keeper in keepers:
        with closing(keeper), suppress(OSError):
            keeper.settimeout(max(0, deadline - time.monotonic()))
            while protocol.receive(keeper) is not None:
                keeper.settimeout(max(0, deadline - time.monotonic()))
        folder.sync_exit()
