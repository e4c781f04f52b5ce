"""A link to the daemon on this machine."""

import time

from ..builds import is_outdated
from ..home import Home
from ..platforms import require_linux
from .autostart import start_daemon
from .link import TICK, Link, Steps


class LocalLink(Link):
    def __init__(self, home: Home, autostart: bool, timeout: float) -> None:
        require_linux()
        self._home = home
        super().__init__(autostart, timeout)

    def daemon_listens(self) -> Steps[bool]:
        yield from ()
        return self._home.daemon_listens()

    def _maintain_connection(self) -> None:
        if self._connection is not None or not self._awaited():
            return
        home = self._home
        listens = home.daemon_listens()
        if (self._autostart and is_outdated(home)) if listens else self._may_start():
            began = time.monotonic()
            listens = start_daemon(home) and home.daemon_listens()
            self._clock += min(time.monotonic() - began, TICK)
        if listens:
            self._connect(home.endpoints())

    def _explain_silence(self) -> str:
        silence = f"No daemon answered in {self._home} for {self._timeout:g} s."
        if self._connection is None and not self._autostart:
            return f"{silence} Start one with `sva daemon`."
        return f"{silence} Check that it is not stopped, and see {self._home.log}."
