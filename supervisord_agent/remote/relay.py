"""The relay's life: take the home's lock, connect, serve, and connect again."""

import asyncio
import fcntl
import logging
import os
import random
import signal
import time
from collections.abc import Awaitable, Callable, Container
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NoReturn

import uvloop
from msgspec.structs import replace

from supervisord_agent.files import relay_cursor
from supervisord_agent.files.relay_cursor import RelayCursor
from supervisord_agent.system import sd_notify
from supervisord_agent_client import AsyncClient, Invalid, StorageError, SvaError
from supervisord_agent_client._client.origin import Origin, own_origin
from supervisord_agent_client._remote.nats import streams
from supervisord_agent_client._remote.nats.address import Address
from supervisord_agent_client._remote.nats.connection import (
    FAILURES,
    Connection,
    OpenToAll,
    Outdated,
    connected,
    require_credentials,
)
from supervisord_agent_client._remote.tunnel import Refused, race
from supervisord_agent_client.home import Home
from supervisord_agent_client.protocol.wire import to_bytes
from supervisord_agent_client.text import one_line

from .control import Twins, serve_control
from .publisher import Publisher, save
from .session import drop_own_variables

log = logging.getLogger(__name__)

_FIRST_PAUSE = 0.1
_LONGEST_PAUSE = 5.0
# An attempt that lasted this long was working, because every request times out sooner.
_STEADY_AFTER = 30.0
# A container's first process waits 2 s for us.
_FLUSH_TIMEOUT = 1.5


@dataclass(frozen=True)
class RelayConfig:
    address: Address
    box: str
    control: bool
    tails: bool
    keep_awake: float

    def flags(self) -> list[str]:
        """As arguments of `sva relay` in a unit file, which must hold no secret."""
        switches = {"--control": self.control, "--tails": self.tails}
        return [
            f"--nats={self.address.url_without_secret()}",
            f"--box={self.box}",
            f"--keep-awake={self.keep_awake:.3f}s",
            *(flag for flag, is_on in switches.items() if is_on),
        ]


def run(home: Home, config: RelayConfig, remembered: Origin | None = None) -> None:
    """A daemon's own relay is given the origin of the `sva daemon --relay` that asked for it."""
    handler = logging.StreamHandler()
    handler.setFormatter(sd_notify.log_format())
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    # Jobs that come through --control inherit our environment.
    sd_notify.take_variables()
    drop_own_variables()
    origin = own_origin()
    if remembered:
        origin = replace(remembered, env=origin.env)
        with suppress(OSError):  # Events must go out even if jobs cannot start there.
            os.chdir(to_bytes(origin.cwd))
    signal.signal(signal.SIGPIPE, signal.SIG_IGN)
    config.address.connect_options()  # Fail now if a file cannot be read.
    home.create()
    with open(home.path / "relay.lock", "a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if not remembered:
                raise Invalid(f"Another relay serves {home}. Stop it first.") from None
            log.info("Another relay serves %s. This one waits until it has stopped.", home)
            fcntl.flock(lock, fcntl.LOCK_EX)
        earlier = relay_cursor.read(str(home))
        sent = earlier.sent if earlier and earlier.box == config.box else None
        cursor = RelayCursor(config.box, config.keep_awake, sent)
        try:
            save(str(home), cursor)  # From now on, results keep the box awake until they are sent.
        except StorageError as error:  # The cursor is saved again whenever it moves.
            log.warning("%s", error)
        uvloop.run(_serve(home, config, cursor, origin))


async def _serve(home: Home, config: RelayConfig, cursor: RelayCursor, origin: Origin) -> None:
    stopping = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    daemon = AsyncClient(home=home.path, host=False)
    publisher = Publisher(daemon, cursor)
    fatal: set[type[SvaError]] = {OpenToAll, Outdated}

    async def serve_one_connection() -> None:
        async with connected(config.address) as connection:
            # A server that is rolled back for an hour must not stop a fleet's relays for good.
            fatal.discard(Outdated)
            if config.control:
                await require_credentials(config.address, connection.server)
            twins = Twins(connection, config.box)
            await twins.announce()
            log.info("Connected to %s as the box %s.", connection.server, config.box)
            events = partial(publisher.send_events, connection, config.tails)
            reports = partial(publisher.send_reports, connection, str(home), config.control)
            work = [
                connection.lost(),
                twins.keep_calling(),
                _keep_trying("send events", partial(_use_jetstream, connection, events)),
                _keep_trying("report", partial(_use_jetstream, connection, reports)),
            ]
            if config.control:
                work.append(serve_control(connection, config.box, home, origin, twins))
            await race(*work)

    async def stop_when_told() -> None:
        await stopping.wait()
        with suppress(TimeoutError, SvaError):  # The next relay sends what is left.
            if home.daemon_listens():
                await asyncio.wait_for(publisher.flush(), _FLUSH_TIMEOUT)

    async with daemon:
        await race(_keep_trying("connect", serve_one_connection, fatal), stop_when_told())


async def _use_jetstream(connection: Connection, work: Callable[[], Awaitable[None]]) -> None:
    """A failure here leaves the connection up, so that requests still reach the daemon."""
    with suppress(*FAILURES):  # Perhaps the stream is missing, or has moved on.
        await work()
    # A box's own user is usually not allowed to create it.
    with suppress(*FAILURES, Refused):
        await race(streams.prepare(connection), connection.denied())
    try:
        await work()
    except FAILURES as error:
        raise connection.explain(error) from None


async def _keep_trying(
    what: str, attempt: Callable[[], Awaitable[None]], fatal: Container[type] = ()
) -> NoReturn:
    """Try for ever. A cause that stays the same is logged once."""
    pause, logged = _FIRST_PAUSE, None
    while True:
        began = time.monotonic()
        try:
            await attempt()
        except SvaError as error:
            if type(error) in fatal:
                raise
            if time.monotonic() - began > _STEADY_AFTER:
                pause, logged = _FIRST_PAUSE, None
            if str(error) != logged:
                logged = str(error)
                log.warning("Cannot %s for now, and will keep trying. %s", what, one_line(logged))
        # At random, so that a whole fleet does not come back at the same moment.
        await asyncio.sleep(random.uniform(pause / 2, pause))
        pause = min(2 * pause, _LONGEST_PAUSE)
