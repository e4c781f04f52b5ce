"""The far end of a session, and `sva remote`, which serves sessions on stdin and stdout."""

import asyncio
import os
import signal
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any, NoReturn

import msgspec

from supervisord_agent.system.own_environment import undo_locale_coercion
from supervisord_agent_client import SvaError, __version__
from supervisord_agent_client._client import connection
from supervisord_agent_client._client.file_access import AnyStep, remove_abandoned_drafts
from supervisord_agent_client._client.local import start_daemon
from supervisord_agent_client._client.origin import Origin, own_origin
from supervisord_agent_client._remote.framing import read_messages, write_messages
from supervisord_agent_client._remote.tunnel import Kind, Look, Opening, Outbox, Question, race
from supervisord_agent_client.builds import is_outdated
from supervisord_agent_client.home import Home
from supervisord_agent_client.platforms import require_linux
from supervisord_agent_client.protocol import wire

_NO_DAEMON = "The box is up, but its daemon is not. See the relay's log."
# A client that falls this far behind loses broadcasts, and gets them back by replay.
_MAX_BACKLOG = 1000
_FAILURES = (SvaError, ValueError, OSError, msgspec.DecodeError, connection.Error)
HEARTBEAT = msgspec.json.encode({"v": wire.VERSION})
_OWN_VARIABLES = (
    "SVA_NATS",
    "SVA_HOST",
    "SVA_VIA",
    "SVA_SERVING",
    "SVA_RELAY_OF",
    "SVA_RELAY_VERSION",
)

_decode_step = msgspec.msgpack.Decoder(AnyStep).decode


def drop_own_variables() -> None:
    """Jobs inherit a far end's environment. These would give them a password, or another box."""
    for name in _OWN_VARIABLES:
        os.environ.pop(name, None)
    undo_locale_coercion()


class Session:
    """It passes frames to and from its daemon without reading them."""

    def __init__(self, outbox: Outbox, home: Home, origin: Origin, if_no_daemon: Kind) -> None:
        """`if_no_daemon` is the message that ends the session if no daemon listens."""
        self._outbox = outbox
        self._home = home
        self._origin = origin
        self._if_no_daemon = if_no_daemon
        self._loop = asyncio.get_running_loop()
        self._daemon: connection.Connection | None = None
        self._is_closing = self._is_closed = False
        self._file_thread = ThreadPoolExecutor(1)  # A file's steps must keep their order.
        self._file_thread.submit(remove_abandoned_drafts, home)
        self._slow_work: set[asyncio.Future[Any]] = set()
        self._next_heartbeat: asyncio.TimerHandle | None = None

    def receive(self, kind: str | None, data: bytes) -> None:
        if self._is_closing:
            return
        try:
            match kind:
                case Kind.FRAME:
                    self._use_daemon(lambda daemon: daemon.send(data))
                case Kind.SUBSCRIBE | Kind.UNSUBSCRIBE:
                    self._use_daemon(lambda daemon: daemon.set_subscribed(kind == Kind.SUBSCRIBE))
                case Kind.LOOK:
                    self._answer(int(data), Look(self._origin, self._home.daemon_listens()))
                case Kind.IDLE | Kind.RELEASE | Kind.SHUTDOWN:
                    number, _, details = data.partition(b" ")
                    work = self._loop.run_in_executor(None, self._act_on_box, kind, details)
                    self._await(work, partial(self._answer, int(number)))
                case Kind.FILE:
                    work = self._loop.run_in_executor(self._file_thread, self._use_file, data)
                    self._await(work, partial(self.send, Kind.FILE))
                case Kind.PING:
                    self.send(Kind.PING, b"")
                case Kind.CLOSE:
                    self.close("The client closed the session.")
                case _ if kind != Kind.PART:
                    self.refuse(f"The box's sva {__version__} has no {kind!r}. Upgrade it.")
        except _FAILURES as error:
            self.refuse(str(error))

    def refuse(self, why: str) -> None:
        self.send(Kind.REFUSE, why.encode(errors="replace"))
        self.close(why)

    def close(self, why: str, kind: Kind = Kind.CLOSE) -> None:
        self.send(kind, why.encode(errors="replace"))
        self._is_closing = self._is_closed = True
        self._file_thread.shutdown(wait=False, cancel_futures=True)
        daemon, self._daemon = self._daemon, None
        if daemon is not None:
            for descriptor in daemon.descriptors:
                self._loop.remove_reader(descriptor)
            daemon.close()

    def _act_on_box(self, kind: str, details: bytes) -> object:
        """This runs on a thread, since it can take many seconds."""
        from supervisord_agent.idle.local_box import LocalBox  # Few sessions need all that.

        box = LocalBox(self._home)
        if kind == Kind.IDLE:
            question = msgspec.json.decode(details, type=Question)
            with box.no_starts() if question.hold else nullcontext():
                return box.ask(question)
        if kind == Kind.SHUTDOWN:
            return box.shut_down()
        box.release()
        return None

    def _use_file(self, data: bytes) -> bytes:
        number = data[: data.index(b" ")]
        step = _decode_step(memoryview(data)[len(number) + 1 :])
        outcome = step.carry_out(wire.to_bytes(self._origin.cwd), self._home)
        return msgspec.msgpack.encode((int(number), outcome))

    def _await(self, work: asyncio.Future[Any], answer: Callable[[Any], None]) -> None:
        def finish(_: object) -> None:
            self._slow_work.remove(work)
            if work.cancelled():
                return
            if (error := work.exception()) is None:
                answer(work.result())
            else:
                self.refuse(str(error) if isinstance(error, _FAILURES) else repr(error))

        self._slow_work.add(work)
        work.add_done_callback(finish)
        if self._next_heartbeat is None:
            self._next_heartbeat = self._loop.call_later(wire.HEARTBEAT_INTERVAL, self._beat)

    def _beat(self) -> None:
        """Without heartbeats, the client would take slow work for a dead daemon."""
        self._next_heartbeat = None
        if self._slow_work:
            self.send(Kind.FRAME, HEARTBEAT)
            self._next_heartbeat = self._loop.call_later(wire.HEARTBEAT_INTERVAL, self._beat)

    def _answer(self, number: int, result: object) -> None:
        """Reply as the daemon would."""
        reply = {"v": wire.VERSION, "id": number, "result": result}
        self.send(Kind.FRAME, msgspec.json.encode(reply))

    def send(self, kind: Kind, data: bytes) -> None:
        if not self._is_closed:
            self._outbox.put_nowait((kind, data))

    def _use_daemon(self, act: Callable[[connection.Connection], None]) -> None:
        watched = set(self._daemon.descriptors) if self._daemon else set()
        if self._daemon is None:
            if not self._home.daemon_listens():
                files_done = self._loop.run_in_executor(self._file_thread, lambda: None)
                self._await(files_done, lambda _: self.close(_NO_DAEMON, self._if_no_daemon))
                self._is_closing = True
                return
            self._daemon = connection.Connection(self._home.endpoints())
        act(self._daemon)
        for descriptor in watched.difference(self._daemon.descriptors):
            self._loop.remove_reader(descriptor)
        for descriptor in set(self._daemon.descriptors) - watched:
            self._loop.add_reader(descriptor, self._pass_back)
        self._pass_back()  # Using a socket may have consumed its read event.

    def _pass_back(self) -> None:
        if self._daemon is None:
            return
        replies, broadcasts, hung_up = self._daemon.take_arrivals()
        for frame in replies:
            self.send(Kind.FRAME, frame)
        for frame in broadcasts:
            if self._outbox.qsize() < _MAX_BACKLOG:
                self.send(Kind.EVENT, frame)
        if hung_up:
            self.close(_NO_DAEMON)


class Login:
    """The far end that an exec has started. It serves one session after another."""

    def __init__(self) -> None:
        signal.signal(signal.SIGPIPE, signal.SIG_IGN)
        drop_own_variables()
        self.inbox = asyncio.Queue[tuple[str, bytes]]()
        self.outbox = Outbox()
        self._last_part = 0.0

    def receive(self, kind: str, body: bytes) -> None:
        if kind == Kind.PING:  # At once, even while a daemon starts.
            self.outbox.put_nowait((Kind.PING, b""))
        elif kind != Kind.PART:
            self.inbox.put_nowait((kind, body))
        elif time.monotonic() - self._last_part > wire.HEARTBEAT_INTERVAL / 2:
            # On a slow link, the client's pings wait behind this long message.
            self._last_part = time.monotonic()
            self.outbox.put_nowait((Kind.PART, b""))

    async def serve(self) -> NoReturn:
        session, wants_upgrade = None, False
        while True:
            kind, body = await self.inbox.get()
            try:
                if session is None or kind == Kind.OPEN:
                    session, wants_upgrade = await self._open(body)
                elif kind == Kind.FRAME and wants_upgrade:  # The next session will ask for a start.
                    session.close("The daemon is outdated.", Kind.NO_DAEMON)
                else:
                    session.receive(kind, body)
            except _FAILURES as error:
                self.outbox.put_nowait((Kind.REFUSE, str(error).encode(errors="replace")))
            self.inbox.task_done()

    async def _open(self, body: bytes) -> tuple[Session, bool]:
        """A session, and whether its daemon must be replaced before it is used."""
        require_linux()
        opening = msgspec.json.decode(body, type=Opening)
        home = Home(opening.home)
        self.outbox.put_nowait((Kind.OPEN, str(home).encode()))
        if opening.start and (not home.daemon_listens() or is_outdated(home)):
            await asyncio.to_thread(start_daemon, home, for_login=True)
        session = Session(self.outbox, home, own_origin(), if_no_daemon=Kind.NO_DAEMON)
        return session, opening.autostart and not opening.start and is_outdated(home)


async def serve_login(first_messages: bytes) -> None:
    """Serve until stdin ends."""
    login = Login()

    async def read() -> None:
        async for kind, body in read_messages(0, first_messages):
            login.receive(kind, body)

    with suppress(BrokenPipeError):
        await race(read(), login.serve(), write_messages(1, login.outbox))
