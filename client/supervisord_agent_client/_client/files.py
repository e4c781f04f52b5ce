"""Reading and writing any file of the box, with many pieces under way at once."""

import errno
import io
import os
from collections import deque
from collections.abc import AsyncIterable, Callable, Generator, Iterable, Iterator
from contextlib import closing, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, BinaryIO

from ..home import StrPath
from ..protocol.errors import Invalid, SvaError, Unavailable
from ..protocol.wire import new_token
from .base import BaseClient
from .link import Pending, Steps, in_thread
from .methods import Awaiting
from .streams import Items

if TYPE_CHECKING:  # Each call imports it, since that costs other callers milliseconds.
    from .file_access import Outcome, Step

Content = bytes | bytearray | memoryview | str | BinaryIO | Iterable[bytes] | AsyncIterable[bytes]

_WINDOW = 16
_READ_TRIES = 3


class _Transfer:
    """The steps of one call that are under way, oldest first."""

    def __init__(self, client: BaseClient, path: StrPath) -> None:
        self._link, self._given = client._link, path
        try:
            self.path = os.fsencode(path)
        except (TypeError, ValueError):
            self.path = b""
        if not self.path or b"\0" in self.path:
            raise Invalid(f"{path!r} is not a path. Give the name of a file.")
        if client.host is None:
            self.path = os.path.expanduser(self.path)
            if not os.path.isabs(self.path):  # A later `chdir` must not move it.
                self.path = os.path.join(os.getcwdb(), self.path)
        self._window = _WINDOW if client.host else 1
        self.under_way: deque[Pending] = deque()

    @property
    def is_full(self) -> bool:
        return len(self.under_way) >= self._window

    def send(self, step: "Step") -> None:
        self.under_way.append(self._link.use_file(step))

    def receive(self) -> Steps["Outcome"]:
        yield self.under_way[0]
        outcome: Outcome = self.under_way.popleft().result()
        if outcome.error:
            raise OSError(getattr(errno, outcome.error, errno.EIO), outcome.message, self._given)
        return outcome

    def ask(self, step: "Step") -> Steps["Outcome"]:
        self.send(step)
        return self.receive()

    def close(self) -> None:
        while self.under_way:
            self._link.abandon(self.under_way.pop())


def stream_file(self: BaseClient, path: StrPath) -> Items[bytes]:
    """A file of the box, in pieces. Of a file that grows, it is what was there at the start.

    If the file changes in any other way meanwhile, this raises an `OSError` with `ESTALE`.
    """
    from zlib import crc32

    from .file_access import PIECE, Read, Verify, changed

    with closing(_Transfer(self, path)) as transfer:
        piece = yield from transfer.ask(Read(transfer.path, 0, PIECE))
        first = piece.version
        size = max(first.size, PIECE) if first and len(piece.data) == PIECE else len(piece.data)
        is_in_doubt, checksum, offset, asked = piece.is_fresh, 0, 0, len(piece.data)
        while True:
            if first is None and len(piece.data) == PIECE:
                size += PIECE
            while asked < size and not transfer.is_full:
                transfer.send(Read(transfer.path, asked, min(PIECE, size - asked)))
                asked += PIECE
            checksum, offset = crc32(piece.data, checksum), offset + len(piece.data)
            if piece.data:
                yield piece.data
            if not transfer.under_way:
                break
            piece = yield from transfer.receive()
            if first is not None and (now := piece.version) != first:
                if now is None or now.inode != first.inode or now.size < first.size:
                    raise OSError(errno.ESTALE, changed().strerror, path)
                is_in_doubt = True
        if is_in_doubt:
            yield from transfer.ask(Verify(transfer.path, size, checksum))


def read_file(self: BaseClient, path: StrPath) -> Steps[bytes]:
    """A file of the box, as it was at one moment. A relative path starts from its directory."""
    tries_left = _READ_TRIES
    while True:
        content, tries_left = io.BytesIO(), tries_left - 1
        try:
            with closing(stream_file(self, path)) as items:
                for item in items:
                    if isinstance(item, Pending):
                        yield item
                    else:
                        content.write(item)
            return content.getvalue()
        except OSError as error:
            if error.errno != errno.ESTALE or not tries_left:
                raise


def file_mode(self: BaseClient, path: StrPath) -> Steps[int]:
    from .file_access import Read

    with closing(_Transfer(self, path)) as transfer:
        return (yield from transfer.ask(Read(transfer.path, 0, 0))).mode


def write_file(
    self: BaseClient, path: StrPath, data: Content, *, mode: int | None = None
) -> Steps[None]:
    """Write a file of the box, whole or not at all, and make any folders that it lacks.

    `data` is bytes, text, a binary file, or an iterable of bytes. A file that exists keeps its
    mode. A new one gets `mode`, less the umask.
    """
    from .file_access import PIECE, Commit, Discard, Write

    transfer, token, size = _Transfer(self, path), new_token(), 0
    next_chunk = _reader(data, PIECE, on_a_loop=isinstance(self, Awaiting))
    if mode is not None and not (isinstance(mode, int) and 0 <= mode <= 0o777):
        raise Invalid(f"{mode!r} is not a mode. Give a number up to 0o777.")
    is_committing = False
    try:
        for piece in _in_pieces(next_chunk, PIECE):
            if isinstance(piece, Pending):
                yield piece
                continue
            if transfer.is_full:
                yield from transfer.receive()
            transfer.send(Write(transfer.path, token, size, piece, mode))
            size += len(piece)
        while transfer.under_way:
            draft = (yield from transfer.receive()).version
        assert draft is not None
        is_committing = True
        yield from transfer.ask(Commit(transfer.path, token, draft.inode, size, mode))
    except BaseException as error:
        transfer.close()
        with suppress(OSError, SvaError):
            if isinstance(error, Exception) and not isinstance(error, Unavailable):
                yield from transfer.ask(Discard(transfer.path, token))
            else:  # We cannot wait.
                self._link.use_file(Discard(transfer.path, token), awaited=False)
        if isinstance(error, Unavailable) and not is_committing:
            error.may_have_arrived = False  # The file is as it was.
        raise


def _in_pieces(
    next_chunk: Callable[[], Steps[Any]], size: int
) -> Generator[Pending | bytes, None, None]:
    """Chunks of any size, cut and joined. Even no data makes one piece."""
    rest, is_first = bytearray(), True
    while (chunk := (yield from next_chunk())) is not _END:
        if not isinstance(chunk, bytes | bytearray | memoryview):
            raise Invalid(f"The data holds {type(chunk).__name__}. Give bytes, or a binary file.")
        view = memoryview(chunk).cast("B")
        while len(rest) + len(view) >= size:
            taken = size - len(rest)
            yield b"".join((rest, view[:taken]))
            rest, view, is_first = bytearray(), view[taken:], False
        rest += view
    if rest or is_first:
        yield bytes(rest)


_END = object()


def _reader(data: Any, size: int, on_a_loop: bool) -> Callable[[], Steps[Any]]:
    """A function that gets the next chunk, or `_END`, without blocking an event loop."""
    if isinstance(data, str):
        try:
            data = data.encode(errors="surrogateescape")
        except ValueError as error:
            raise Invalid(f"The text cannot be written: {error}. Give bytes.") from None
    if isinstance(data, bytes | bytearray | memoryview):
        return partial(_next, iter([data]), may_block=False)
    if on_a_loop and isinstance(data, AsyncIterable):
        return partial(_await_next, aiter(data))
    if hasattr(data, "read"):
        return partial(_next, iter(partial(data.read, size), b""), on_a_loop)
    if isinstance(data, Iterable):
        return partial(_next, iter(data), on_a_loop)
    raise Invalid(f"Cannot write {type(data).__name__}. Give bytes, text, a file or an iterable.")


def _next(chunks: Iterator[object], may_block: bool) -> Steps[object]:
    if may_block:
        return (yield from in_thread(next, chunks, _END))
    return next(chunks, _END)


def _await_next(chunks: Any) -> Steps[object]:
    import asyncio

    task, done = asyncio.ensure_future(anext(chunks, _END)), Pending()
    task.add_done_callback(done.settle)
    try:
        yield done
    finally:
        task.cancel()
    return task.result()
