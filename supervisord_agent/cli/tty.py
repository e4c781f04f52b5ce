"""Connecting the caller's stdin or terminal to a job, and always restoring the terminal."""

import os
import re
import signal
import termios
import threading
import time
import tty
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from queue import SimpleQueue

from supervisord_agent_client import Client, Invalid, Job, SvaError
from supervisord_agent_client.protocol import wire

from .display.printing import print_bytes, tell
from .display.streaming import Show

DETACH_KEY = "]"

_FATAL_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_LAST_KEYS_TIMEOUT = 2.0
_DETACH_REPEAT = 0.2

_SET_MODES = re.compile(rb"\x1b\[\?([\d;]{1,40})([hl])")
# Cursor keys, alternate screens, mouse and focus reports, and bracketed paste.
_OFF_BY_DEFAULT = b"1 47 1047 1049 1000 1002 1003 1004 1006 2004".split()
# Colours, the cursor, wrapping, the keypad, both keyboard protocols, and the scrolling region.
_RESET = b"\x1b[m\x1b[?25h\x1b[?7h\x1b>\x1b[>4m\x1b[<u\x1b7\x1b[r\x1b8"


def read_stdin() -> Iterator[bytes]:
    """Read without `sys.stdin`, because Python cannot exit while a thread holds its lock."""
    return iter(lambda: os.read(0, wire.MAX_SEND), b"")


@contextmanager
def _feeding(job: Job, feed: Callable[[], None]) -> Iterator[threading.Thread]:
    """Run `feed` on a thread. Warn the user if it fails before the `with` block ends."""
    leaving = threading.Event()

    def run() -> None:
        try:
            feed()
        except Invalid:
            pass  # The job has ended or closed its input, as `head` does.
        except (SvaError, OSError) as error:
            if not leaving.is_set():
                tell(f"input no longer reaches job {job.id}: {error}")

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    try:
        yield thread
    finally:
        leaving.set()


@contextmanager
def stdin_forwarded(client: Client, job: Job) -> Iterator[Show]:
    """Send all of stdin to the job, and then close the job's input."""

    def feed() -> None:
        for data in read_stdin():
            client.send(job.id, data)
        client.send(job.id, eof=True)

    with _feeding(job, feed):
        yield print_bytes


class Display:
    """Shows a job's output, and keeps track of the modes that it puts a terminal in."""

    def __init__(self) -> None:
        self._modes: set[bytes] = set()
        self._recent = b"\n"

    def __call__(self, output: bytes) -> None:
        self._track_modes(output)
        print_bytes(output)

    def catch_up(self, earlier: bytes) -> None:
        """Set the modes that `earlier` set. Replaying it would also repeat its terminal queries."""
        self._track_modes(earlier)
        print_bytes(self._switch(b"h"))

    def reset(self) -> None:
        newline = b"" if self._recent.endswith(b"\n") else b"\r\n"
        print_bytes(self._switch(b"l") + _RESET + newline)

    def _track_modes(self, output: bytes) -> None:
        seen = self._recent + output  # A sequence can straddle two chunks.
        for numbers, switch in _SET_MODES.findall(seen):
            change = self._modes.update if switch == b"h" else self._modes.difference_update
            change(numbers.split(b";"))
        self._recent = seen[-48:]

    def _switch(self, to: bytes) -> bytes:
        return b"".join(b"\x1b[?" + mode + to for mode in _OFF_BY_DEFAULT if mode in self._modes)


@contextmanager
def handed_over(client: Client, job: Job, detach_key: str = DETACH_KEY) -> Iterator[Display]:
    """Send keys and resizes to the job. Ctrl with `detach_key` raises `KeyboardInterrupt`."""
    # A separate thread makes the calls to the daemon, so a stuck call cannot block the detach key.
    calls: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
    main_thread = threading.get_ident()

    def make_calls() -> None:
        while (call := calls.get()) is not None:
            with suppress(Invalid):  # The job has no terminal between two attempts.
                call()

    def read_keys() -> None:
        with suppress(OSError):  # The terminal has gone.
            for typed in read_stdin():
                keys, *after_detach = re.split(_ctrl_key_pattern(detach_key), typed)
                if keys:
                    calls.put(partial(client.send, job.id, keys))
                if after_detach:
                    break
        while True:  # Repeat: Python misses a signal that arrives just as it starts to wait.
            signal.pthread_kill(main_thread, signal.SIGINT)
            time.sleep(_DETACH_REPEAT)

    fit = partial(resize, client, job)
    calls.put(fit)
    signal.signal(signal.SIGWINCH, lambda *_: calls.put(fit))
    tell(f"attached to job {job.id}. Ctrl-{detach_key.upper()} detaches.")
    with _feeding(job, make_calls) as caller:
        try:
            with _raw_mode() as display:
                threading.Thread(target=read_keys, daemon=True).start()
                yield display
        finally:
            calls.put(None)
            caller.join(_LAST_KEYS_TIMEOUT)


def resize(client: Client, job: Job) -> None:
    """Give the job's terminal the size of the user's terminal, if that size is known."""
    columns, rows = os.get_terminal_size(0)
    if rows and columns:
        client.resize(job.id, rows, columns)


def _ctrl_key_pattern(key: str) -> bytes:
    """Match Ctrl with `key`, as a plain byte or in the kitty or xterm keyboard protocol."""
    code = ord(key)
    return rb"\x%02x|\x1b\[%d;5u|\x1b\[27;5;%d~" % (code & 0x1F, code, code)


@contextmanager
def _raw_mode() -> Iterator[Display]:
    """Enter raw mode. The first fatal signal raises `KeyboardInterrupt`; the rest are ignored."""

    def ignore_signals() -> None:
        for number in _FATAL_SIGNALS:
            signal.signal(number, signal.SIG_IGN)

    def leave(*_: object) -> None:
        ignore_signals()
        raise KeyboardInterrupt

    before, display = termios.tcgetattr(0), Display()
    try:
        signal.signal(signal.SIGPIPE, signal.SIG_IGN)
        for number in _FATAL_SIGNALS:
            signal.signal(number, leave)
        tty.setraw(0, termios.TCSADRAIN)
        try:
            yield display
        finally:
            ignore_signals()
    finally:
        with suppress(OSError, termios.error):  # The terminal has gone.
            # Discard unread input: it was typed for the job, and must not reach the shell.
            termios.tcsetattr(0, termios.TCSAFLUSH, before)
            if os.isatty(1):
                display.reset()
