"""Carrying a tunnel through a function that runs a shell command in the box and returns its stdout.

The first command leaves a far end running in the box, which keeps one connection to the daemon.
Each command is then a *piece*. It hands over some of the stream that goes there, waits a while for
news, and prints some of the stream that comes back. Both sides count bytes and keep what the other
has not confirmed, so a piece can be lost, repeated or cut short. A newer piece ends the wait of the
one before it.
"""

import asyncio
import concurrent.futures
import itertools
import re
import zlib
from base64 import b64decode, b64encode
from collections.abc import Coroutine

from .._client.callbacks import Callbacks
from .._version import __version__
from ..hosts import Exec
from ..protocol.errors import Invalid, Unavailable
from ..protocol.wire import new_token
from .argv import explain_missing_sva, find_sva, last_line
from .framing import Reassembly, Unconfirmed, drain, header
from .tunnel import Absent, Broken, Carrier, HungUp, Kind, Refused, Silent, Tunnel, race

FAR_END_IDLE = 30.0
"""A far end exits when no piece has come for this long."""

# The exit codes of `sva piece`.
_GONE = 69
_REFUSED = 77
_ANSWER = re.compile(rb"sva-piece:((\d+):(\d+):([\w+/=]*)):(\d+);")
_EXIT = re.compile(rb"sva-exit:(\d+);")

_OVERHEAD = 400
"""The most that a command or its output holds besides data."""
_SMALLEST = 256
_PAUSES = (0.002, 0.002, 0.05, 0.1, 0.25)
"""The pause before a piece, by the number of failures in a row. The first lets messages gather."""
_LONGEST_DELAY = 10.0
_NO_WAIT = 0.05
_FAREWELL_TIMEOUT = 2.0


def answer(confirmed: int, offset: int, data: bytes) -> bytes:
    """What a piece prints."""
    fields = b"%d:%d:%s" % (confirmed, offset, b64encode(data))
    return b"sva-piece:%s:%d;\n" % (fields, zlib.crc32(fields))


class _Size:
    """How much data a piece holds. It shrinks to what the function turns out to let through."""

    def __init__(self, characters: int) -> None:
        self.now = self._most = (characters - _OVERHEAD) * 3 // 4

    def shrink_to(self, size: int) -> None:
        self.now = min(self.now, max(_SMALLEST, size))

    def note_success(self, size: int) -> None:
        if size >= self.now:
            self.now = min(self._most, self.now * 3 // 2)


class FunctionCarrier(Carrier):
    def __init__(self, via: Exec, callbacks: Callbacks, patience: float) -> None:
        super().__init__(via.name, patience)
        self.answer_timeout = min(self.answer_timeout, _LONGEST_DELAY)
        self.longest_wait: float = min(via.max_wait, patience / 6)
        self.via = via
        self.sizes = _Size(via.max_command), _Size(via.max_output)
        self._callbacks = callbacks

    async def carry(self, tunnel: Tunnel) -> None:
        pieces = _Pieces(self, tunnel)
        try:
            await race(pieces.collect(), pieces.keep_launching())
        finally:
            # With some providers, any command wakes a box that has been paused.
            if isinstance(tunnel.failure, HungUp) and not self.may_be_paused:
                farewell = self.start(f"{pieces.name} close")
                concurrent.futures.wait([farewell], _FAREWELL_TIMEOUT)
                farewell.cancel()

    def start(self, words: str) -> concurrent.futures.Future[object]:
        """The command always succeeds, since some functions raise if one does not."""
        script = f'({find_sva()}; exec "$sva" piece {words}) </dev/null 2>&1; echo "sva-exit:$?;"'
        return self._callbacks.start(self.via.run, script)


class _Pieces:
    """One tunnel's pieces. A failure begins a new round, which has one piece until that works."""

    def __init__(self, carrier: FunctionCarrier, tunnel: Tunnel) -> None:
        self.name = new_token()
        self._carrier, self._tunnel = carrier, tunnel
        self._up, self._down = carrier.sizes
        self._outgoing, self._incoming = Unconfirmed(), Reassembly()
        self._outgoing.data += drain(tunnel.outbox)
        self._numbers = itertools.count(1)
        self._round: set[int] = set()
        """The pieces that are under way, except those from before the last failure."""
        self._newest = 0
        self._failures = 0
        self._wants_news = False
        self._changed = asyncio.Event()

    async def collect(self) -> None:
        while True:
            kind, body = await self._tunnel.outbox.get()
            if kind == Kind.PING:  # The link's way to ask for news.
                self._wants_news = True
            else:
                self._outgoing.data += header(kind, body) + body
            self._changed.set()

    async def keep_launching(self) -> None:
        async with asyncio.TaskGroup() as pieces:
            while True:
                self._changed.clear()
                while self._is_piece_due():
                    pieces.create_task(self._plan_piece())
                self._wants_news = False
                try:
                    async with asyncio.timeout(None if self._round else FAR_END_IDLE - 5):
                        await self._changed.wait()
                except TimeoutError:
                    self._tunnel.end(Broken("The link was idle."))
                await asyncio.sleep(_PAUSES[self._failures])

    def _is_piece_due(self) -> bool:
        if self._failures:
            return not self._round
        if len(self._round) >= self._carrier.via.max_parallel:
            return False
        wants_news = self._wants_news or not self._tunnel.opened.is_set()
        return self._outgoing.has_unsent or (wants_news and self._newest not in self._round)

    def _plan_piece(self) -> Coroutine[None, None, None]:
        offset, data = self._outgoing.next_piece(self._up.now)
        # A try after a failure does not wait, in case the function cannot wait that long.
        is_hurried = self._failures or self._outgoing.has_unsent
        wait = _NO_WAIT if is_hurried else self._carrier.longest_wait
        resend = not self._round  # No other piece can be bringing what we lack.
        words = [self.name, "go-on" if self._tunnel.opened.is_set() else "open", __version__]
        words += [f"{wait:.3f} {self._incoming.offset} {resend:d} {self._down.now} {offset}"]
        self._newest = next(self._numbers)
        self._round.add(self._newest)
        return self._run_piece(self._newest, " ".join(words), data, wait)

    async def _run_piece(self, number: int, words: str, data: bytes, wait: float) -> None:
        carrier, payload = self._carrier, b64encode(data).decode()
        running = asyncio.wrap_future(carrier.start(f"{words} :{payload}"))
        try:
            await asyncio.wait([running], timeout=wait + carrier.answer_timeout)
            if not running.done():  # Go on without it, but take its answer if that comes.
                self._fail(number, Silent(carrier.silence))
            output = await running
        except Invalid as error:
            self._tunnel.end(error)
        except Exception as error:
            if number in self._round and self._failures and self._tunnel.opened.is_set():
                # Twice in a row, so a size may be the cause.
                if len(data) > 4 * _SMALLEST:
                    self._up.shrink_to(len(data) // 4)
                self._down.shrink_to(self._down.now // 8)
            said = str(error).replace(payload or "...", "...")  # It may quote the command.
            cause = f"{type(error).__name__}: {last_line(said.encode(errors='replace'))}"
            self._fail(number, Absent(f"The function for {carrier.name} raised {cause}"))
        else:
            self._take_output(number, output, len(data))
        finally:
            running.cancel()

    def _take_output(self, number: int, output: object, sent: int) -> None:
        tunnel, name = self._tunnel, self._carrier.name
        if isinstance(output, str):
            output = output.encode(errors="replace")
        if not isinstance(output, bytes | bytearray):
            kind = type(output).__name__
            return tunnel.end(Invalid(f"The function for {name} returned {kind}. Return stdout."))
        found = _ANSWER.search(output)
        if found is None or zlib.crc32(found[1]) != int(found[5]):
            return self._take_failure(number, bytes(output))
        self._outgoing.confirm(int(found[2]))
        self._up.note_success(sent)
        data = b64decode(found[4])
        self._down.note_success(len(data))
        try:
            for kind, body in self._incoming.feed(int(found[3]), data):
                self._carrier.pass_on(tunnel, kind, body)
        except Refused as refusal:
            return tunnel.end(refusal)
        self._failures = 0
        self._round.discard(number)
        self._changed.set()
        if self._newest not in self._round:
            tunnel.rest()
        return None

    def _take_failure(self, number: int, output: bytes) -> None:
        name, ended = self._carrier.name, _EXIT.search(output)
        code, said = int(ended[1]) if ended else 0, last_line(_EXIT.sub(b"", output))
        if code == _GONE:
            self._tunnel.end(Broken(f"Its far end on {name} has left: {said}"))
        elif code == _REFUSED:
            self._tunnel.end(Refused(f"On {name}: {said}"))
        elif refusal := explain_missing_sva(name, code, said):
            self._tunnel.end(refusal)
        elif code:
            self._fail(number, Broken(f"sva ended with code {code} on {name}: {said}"))
        elif ended or b"sva-piece:" in output:
            if number in self._round and self._failures:
                self._down.shrink_to(len(output) // 2)
            self._fail(number, Broken(f"The function for {name} cuts its output short."))
        else:
            self._fail(number, Absent(f"The function for {name} did not run sva: {said}"))

    def _fail(self, number: int, failure: Unavailable) -> None:
        if number not in self._round:
            return
        if self._failures + 1 == len(_PAUSES):
            self._tunnel.end(failure)
            return
        self._failures += 1
        self._round.clear()
        self._outgoing.rewind()
        self._changed.set()
