"""`sva remote`: the far end of a tunnel on stdin and stdout. It also runs `sva` for `run_sva`."""

import asyncio
import os
import signal
import subprocess
from collections.abc import Sequence
from contextlib import closing, suppress

import msgspec

from supervisord_agent_client import SvaError
from supervisord_agent_client._client.link import REMOTE_TIMEOUT
from supervisord_agent_client._client.local import start_daemon
from supervisord_agent_client._client.origin import own_origin
from supervisord_agent_client._remote.link import RemoteLink
from supervisord_agent_client._remote.pipes import read_messages, write_messages
from supervisord_agent_client._remote.tunnel import Kind, Opening, Outbox, race
from supervisord_agent_client.builds import is_outdated
from supervisord_agent_client.home import SVA, Home
from supervisord_agent_client.platforms import require_linux
from supervisord_agent_client.protocol import wire

from .session import Session


class Ran(msgspec.Struct):
    returncode: int
    stdout: bytes
    stderr: bytes


def run_sva(host: str, arguments: Sequence[str]) -> Ran:
    """Run `sva ARGUMENTS` on a host, in its login environment. It needs no daemon there."""
    words = msgspec.json.encode([wire.to_os_text(word) for word in arguments])
    with closing(RemoteLink(host, None, False, REMOTE_TIMEOUT)) as link:
        link.answer_timeout = REMOTE_TIMEOUT  # The command would end with its tunnel.
        pending = link.ask(Kind.RUN, words)
        pending.wait()
    return msgspec.json.decode(pending.result(), type=Ran)


def serve() -> None:
    """Serve until stdin ends."""
    signal.signal(signal.SIGPIPE, signal.SIG_IGN)
    with suppress(BrokenPipeError):
        asyncio.run(_serve())


async def _serve() -> None:
    inbox = asyncio.Queue[tuple[str, bytes]]()
    outbox = Outbox()

    async def read() -> None:
        async for kind, body in read_messages(0):
            if kind == Kind.PING:  # At once, even while a daemon starts or a command runs.
                outbox.put_nowait((Kind.PING, b""))
            else:
                inbox.put_nowait((kind, body))

    await race(read(), _answer(inbox, outbox), write_messages(1, outbox))


async def _answer(inbox: asyncio.Queue[tuple[str, bytes]], outbox: Outbox) -> None:
    session, wants_upgrade = None, False
    while True:
        kind, body = await inbox.get()
        try:
            if session is None or kind == Kind.OPEN:
                require_linux()
                opening = msgspec.json.decode(body, type=Opening)
                home = Home(opening.home)
                outbox.put_nowait((Kind.OPEN, str(home).encode()))
                if opening.start and (not home.daemon_listens() or is_outdated(home)):
                    await asyncio.to_thread(start_daemon, home, for_login=True)
                session = Session(outbox, home, own_origin(), if_no_daemon=Kind.NO_DAEMON)
                wants_upgrade = opening.autostart and not opening.start and is_outdated(home)
            elif kind == Kind.RUN:
                await _run(body, session)
            elif kind == Kind.FRAME and wants_upgrade:  # The next session will ask for a start.
                session.close("The daemon is outdated.", Kind.NO_DAEMON)
            else:
                session.receive(kind, body)
        except (SvaError, OSError, msgspec.DecodeError) as error:
            outbox.put_nowait((Kind.REFUSE, str(error).encode(errors="replace")))


async def _run(body: bytes, session: Session) -> None:
    number, _, words = body.partition(b" ")
    arguments = map(wire.to_bytes, msgspec.json.decode(words, type=list[wire.OsText]))
    child = await asyncio.create_subprocess_exec(
        *SVA,
        *arguments,
        env={name: value for name, value in os.environ.items() if name != "SVA_HOST"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )
    output = asyncio.create_task(child.communicate())
    try:
        while not (await asyncio.wait([output], timeout=wire.HEARTBEAT_INTERVAL))[0]:
            session.answer(None)
    except asyncio.CancelledError:  # The client has gone.
        child.terminate()
        await output
        raise
    session.answer(int(number), Ran(await child.wait(), *output.result()))
