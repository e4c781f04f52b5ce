"""One connection to one NATS server.

It never reconnects. Messages can be lost with a connection, so whoever uses one starts over with
the next, from what is on disk.
"""

import asyncio
import logging
import random
import re
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from typing import Any, NoReturn

import nats.errors
from nats.aio.client import Client, ServerVersion

from ...protocol.errors import Invalid, Unavailable
from ..tunnel import Broken, Refused
from .address import Address

FAILURES = (nats.errors.Error, OSError, RuntimeError)
"""What nats-py raises when a server is away or says no.

That includes `TimeoutError`. `RuntimeError` is uvloop's, for a write to a socket that just closed.
"""

REQUEST_TIMEOUT = 5.0

_CONNECT_TIMEOUT = 5
# A box that wakes from a pause has a dead connection, and only a ping shows that.
_PING_INTERVAL = 5
# A server counts headers towards a message's size, and adds one between accounts.
_HEADER_ROOM = 2048
_DENIED = "permissions violation"

# asyncio would print this harmless warning whenever one of nats-py's TLS connections ends.
logging.getLogger("asyncio").addFilter(
    lambda record: not str(record.msg).startswith("returning true from eof_received()")
)


class Outdated(Refused):
    """The server is too old to keep boxes apart."""


class OpenToAll(Invalid):
    """The server lets in a client that has no credentials."""


class _Client(Client):
    """If nats-py cannot send what is buffered, it stops closing halfway and tells nobody.

    No option or callback changes that, so this mends the private method.
    """

    def __init__(self) -> None:
        super().__init__()
        self.closing = asyncio.Event()

    async def _close(self, status: int, do_cbs: bool = True) -> None:
        self.closing.set()
        try:
            await super()._close(status, do_cbs)
        except (OSError, RuntimeError):
            self._status, self._pending_data_size = Client.DISCONNECTED, 0
            await super()._close(status, do_cbs)


class Connection:
    def __init__(self, server: str) -> None:
        self.server = server
        self.nats = _Client()
        self.jetstream = self.nats.jetstream(timeout=REQUEST_TIMEOUT)
        self._denied = asyncio.Event()
        self._last_error: Exception | None = None

    @property
    def max_payload(self) -> int:
        return self.nats.max_payload - _HEADER_ROOM

    async def open(self, options: dict[str, Any]) -> None:
        try:
            await self.nats.connect(
                f"nats://{self.server}",
                allow_reconnect=False,
                max_reconnect_attempts=1,
                reconnect_time_wait=0,
                connect_timeout=_CONNECT_TIMEOUT,
                ping_interval=_PING_INTERVAL,
                error_cb=self._note_error,
                no_echo=True,  # A relay must not take itself for its twin.
                **options,
            )
            if not self.nats.is_connected:
                raise ConnectionResetError
            check_version(self.server, self.nats.connected_server_version)
        except BaseException as error:
            await self.close()
            if isinstance(error, FAILURES):
                raise self._explain_failure_to_open(self._last_error or error) from None
            raise

    async def close(self) -> None:
        with suppress(*FAILURES):
            async with asyncio.timeout(1):  # Closing waits to send what is buffered.
                await self.nats.close()

    async def lost(self) -> NoReturn:
        """Wait for the connection to end, and raise."""
        await self.nats.closing.wait()
        raise self._loss()

    async def denied(self) -> NoReturn:
        """Wait for the server to forbid a subject, and raise."""
        await self._denied.wait()
        self._denied.clear()
        raise self.explain(PermissionError())

    def explain(self, error: Exception) -> Unavailable:
        """A server does not answer what it forbids, so that shows first as a time-out."""
        denied, self._last_error = self._last_error, None
        if self.nats.closing.is_set():
            return self._loss()
        if isinstance(error, TimeoutError | PermissionError) and _DENIED in str(denied):
            return Refused(
                f"The NATS server {self.server} reports a {_said(denied)}. Check this user's "
                "permissions."
            )
        return Unavailable(
            f"A request to the NATS server {self.server} failed: {_said(error)}. Check that "
            "most of a cluster is up, that the user fits the box's name, and that the streams "
            "exist. `sva fleet` makes them."
        )

    def _loss(self) -> Unavailable:
        return Unavailable(f"The connection to the NATS server {self.server} was lost.")

    def _explain_failure_to_open(self, error: Exception) -> Unavailable:
        if "authorization violation" in str(error).lower():
            return Refused(f"The NATS server {self.server} refused the credentials. Check them.")
        if isinstance(error, ssl.SSLError | nats.errors.SecureConnWantedError):
            return Refused(
                f"TLS with the NATS server {self.server} failed: {_said(error)}. Check the URL's "
                "ca, cert and key."
            )
        if isinstance(error, ConnectionResetError | BrokenPipeError):  # It can overtake a refusal.
            return Broken(
                f"The NATS server {self.server} hung up. Check the credentials, and that it is up."
            )
        # The rest of nats-py's own errors are about a greeting, which may have been cut short.
        return (Unavailable if isinstance(error, OSError) else Broken)(
            f"Cannot connect to the NATS server {self.server}: {_said(error)}. Check that it is up."
        )

    async def _note_error(self, error: Exception) -> None:
        self._last_error = error
        if _DENIED in str(error):
            self._denied.set()


def check_version(server: str, version: ServerVersion) -> None:
    try:
        release = (version.major, version.minor, version.patch)
    except ValueError:
        name = "of an unknown version"
    else:
        oldest = (2, 11, 1) if release >= (2, 11, 0) else (2, 10, 27)
        if release > oldest or (release == oldest and not version.prerelease):
            return
        name = f"{'.'.join(map(str, release))}-{version.prerelease}".removesuffix("-")
    raise Outdated(
        f"The server {server} is nats-server {name}. A fleet needs 2.10.27, 2.11.1 or later, since "
        "older ones let any box delete the fleet's events (CVE-2025-30215). Upgrade the server."
    )


def _said(error: Exception | None) -> str:
    text = getattr(error, "description", None) or str(error) or "no answer"
    return text.removeprefix("nats: ").rstrip(".")


async def connect(address: Address) -> Connection:
    """Try each server once, in random order."""
    options = await asyncio.to_thread(address.connect_options)
    failures = []
    for server in random.sample(address.servers, len(address.servers)):
        connection = Connection(server)
        try:
            await connection.open(options)
        except Unavailable as error:
            failures.append(error)
        else:
            return connection
    # While a cluster is being upgraded, its good servers may only be restarting.
    failures = [each for each in failures if not isinstance(each, Outdated)] or failures
    raise max(failures, key=lambda failure: (isinstance(failure, Refused), str(failure)))


@asynccontextmanager
async def connected(address: Address) -> AsyncIterator[Connection]:
    connection = await connect(address)
    try:
        yield connection
    except FAILURES as error:
        raise connection.explain(error) from None
    finally:
        await connection.close()


async def require_credentials(address: Address, server: str) -> None:
    """Raise unless the server turns away a client that has no credentials."""
    stranger = Connection(server)
    try:
        await stranger.open(await asyncio.to_thread(address.connect_options, anonymous=True))
    except Unavailable as error:
        # A server may just hang up on a client without a certificate, but so may a full one.
        is_turned_away = isinstance(error, Refused) or "cert" in address.files
        if is_turned_away and await _asks_for_credentials(server):
            return
        raise
    await stranger.close()
    raise OpenToAll(
        f"The NATS server {server} asks for no credentials, so --control would give a shell to "
        "anyone who can reach it. Set one up with `sva fleet config`, or leave out --control."
    )


async def _asks_for_credentials(server: str) -> bool:
    """Read the server's greeting, which comes before any login or TLS. nats-py does not show it."""
    host, _, port = server.rpartition(":")
    async with asyncio.timeout(_CONNECT_TIMEOUT):
        reader, writer = await asyncio.open_connection(host.strip("[]"), port)
        with closing(writer):
            greeting = await reader.readline()
    return re.search(rb'"(auth_required|tls_verify)": *true', greeting) is not None
