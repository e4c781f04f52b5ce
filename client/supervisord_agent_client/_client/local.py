"""A link to the daemon on this machine. It starts one if it finds none, or an older one."""

import fcntl
import os
import sys
import time
from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, Literal

from ..builds import is_outdated
from ..home import SVA, Home
from ..platforms import is_in_a_limited_job, require_linux
from ..protocol.errors import Unavailable
from .connection import Connection
from .link import TICK, Link, Pending, Steps

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from .file_access import Step

_START_TIMEOUT = 30.0
_BRIDGE_LOOKS = 10
_UNIT_TIMEOUT = 5.0  # If the unit is only slow, its daemon later takes over from ours.


class LocalLink(Link):
    def __init__(self, home: Home, autostart: bool, timeout: float) -> None:
        require_linux()
        self._home = home
        super().__init__(autostart, timeout)

    def daemon_listens(self) -> Steps[bool]:
        yield from ()
        return self._home.daemon_listens()

    def use_file(self, step: "Step", *, awaited: bool = True) -> Pending:
        """This process does it, so a caller in a sandbox reaches only what it could anyway."""
        self._require_open()
        pending = Pending()
        work = self._file_thread.submit(step.carry_out, b"/", self._home)
        work.add_done_callback(lambda _: pending.settle(work.exception() or work.result()))
        return pending

    @cached_property
    def _file_thread(self) -> "Executor":
        from concurrent.futures import ThreadPoolExecutor

        return ThreadPoolExecutor(1, "sva-files")

    def close(self, *, wait: bool = True) -> None:
        super().close(wait=wait)
        if "_file_thread" in vars(self) and not self.inherited:
            self._file_thread.shutdown(wait=False)

    def _maintain_connection(self) -> None:
        if self._connection is not None or not self._awaited():
            return
        home = self._home
        listens = home.daemon_listens()
        if listens and _is_bridged(home):
            raise Unavailable(
                f"No daemon of this machine has {home}, yet its socket answers, as a bridge to "
                "another machine would. A job would take this machine's environment there. Reach "
                "that box with via= (--via) or host= (--host)."
            )
        should_start = (self._autostart and is_outdated(home)) if listens else self._may_start()
        if should_start:
            began = time.monotonic()
            listens = start_daemon(home) and home.daemon_listens()
            self._clock += min(time.monotonic() - began, TICK)
        if listens:
            self._attach(Connection(home.endpoints()))

    def _explain_silence(self) -> str:
        silence = f"No daemon answered in {self._home} for {self._timeout:g} s."
        if self._connection is None and not self._autostart:
            return f"{silence} Start one with `sva daemon`."
        return f"{silence} Check that it is not stopped, and see {self._home.log}."

    def state_of_box(self) -> Literal["absent", "silent"]:
        return "absent" if self._connection is None else "silent"

    def _is_surely_away(self) -> bool:
        return self._connection is None and not self._autostart


def _is_bridged(home: Home) -> bool:
    """A daemon holds its home's lock for as long as it listens, and a bridge does not."""
    for _ in range(_BRIDGE_LOOKS):  # A daemon that is killed may lose its lock first.
        try:
            with open(f"{home}/daemon.lock", "rb") as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
                fcntl.flock(lock, fcntl.LOCK_UN)
        except FileNotFoundError:
            pass
        except OSError:  # It is held, or we cannot tell.
            return False
        time.sleep(0.05)
        if not home.daemon_listens():
            return False
    return True


def start_daemon(home: Home, *, for_login: bool = False) -> bool:
    """Start a daemon and wait until it listens, or have a newer one take over.

    Returns false at once if another client is doing so. A daemon that is started `for_login` counts
    as started on purpose, so it serves every caller.
    """
    home.create()
    with open(home.path / "start.lock", "a", opener=partial(os.open, mode=0o600)) as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        try:
            if not home.daemon_listens():
                _start(home, [] if for_login else ["--on-demand"])
            elif is_outdated(home):
                with suppress(Unavailable):  # The old daemon goes on serving.
                    _start(home, ["--on-demand", "--upgrade"])
        finally:
            # Closing may not unlock: another thread may have forked with the descriptor open.
            fcntl.flock(lock, fcntl.LOCK_UN)
    return True


def _start(home: Home, flags: list[str]) -> None:
    # Imported late, because these are slow to load and few calls get here.
    import subprocess

    from .. import systemd

    # If the unit cannot start, start the daemon directly. `sva doctor` reports the unit.
    with suppress(OSError, Unavailable):
        if (unit := systemd.unit_serving(home)) is not None:
            if not home.daemon_listens():
                unit.systemctl("start", unit.name, patience=_UNIT_TIMEOUT)
            if home.daemon_listens():
                return
    daemon = [*_find_sva(), "daemon", *flags]
    environment = home.serving_environment()
    if is_in_a_limited_job():
        # Use a new scope, or the calling job's limits would apply to the daemon and all its jobs.
        daemon = ["systemd-run", "--user", "--scope", "--quiet", "--collect", *daemon]
        environment = systemd.with_manager(environment)
    try:
        starter = subprocess.run(
            [*daemon, "--detach", f"--home={home}"],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            errors="replace",
            start_new_session=True,
            timeout=_START_TIMEOUT,
        )
    except subprocess.TimeoutExpired:
        raise Unavailable(
            f"The daemon did not start within {_START_TIMEOUT:g} s. See {home.log}."
        ) from None
    if starter.returncode > 0:
        cause = starter.stderr.strip().removeprefix("sva: ")
        raise Unavailable(f"The daemon could not start. {cause}")


def _find_sva() -> tuple[str, ...]:
    """The one that was installed with this client, or else the one on the PATH."""
    import shutil
    from importlib.machinery import PathFinder

    # `SVA` does not search the program's own folder, which may well be sva's clone.
    if PathFinder.find_spec("supervisord_agent", sys.path[0 if sys.flags.safe_path else 1 :]):
        return SVA
    if (found := shutil.which("sva")) is None:
        raise Unavailable(
            "No daemon is running, and no `sva` is on the PATH to start one. Install "
            "supervisord-agent (`uv tool install .` in its clone), or name a host that has it."
        )
    return (found,)
