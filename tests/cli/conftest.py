"""A real terminal for `sva` to run on, and an emulator to see what it shows."""

import os
import select
import subprocess
import termios

import pyte
import pytest

from tests.client.ssh.sshd import far  # noqa: F401
from tests.harness import SVA, until


class Terminal:
    def __init__(self, box, rows=24, columns=100):
        self._box = box
        self._keyboard, self.line = os.openpty()
        box.cleanup.callback(os.close, self._keyboard)
        box.cleanup.callback(os.close, self.line)
        self.screen = pyte.Screen(columns, rows)
        self._emulator = pyte.ByteStream(self.screen)
        self.received = b""
        self.resize(rows, columns)
        self._settings = termios.tcgetattr(self.line)

    def run(self, *arguments):
        """`setsid` makes this its controlling terminal, as a login would."""
        self.process = subprocess.Popen(
            ["setsid", "--ctty", *SVA, *map(str, arguments)],
            stdin=self.line,
            stdout=self.line,
            stderr=self.line,
            env={k: v for k, v in os.environ.items() if k not in ("COLUMNS", "LINES")}
            | {"TERM": "xterm-256color"},
        )
        self._box.cleanup.enter_context(self.process)
        self._box.cleanup.callback(self.process.kill)

    def type(self, keys):
        os.write(self._keyboard, keys.encode())

    def resize(self, rows, columns):
        self.screen.resize(rows, columns)
        termios.tcsetwinsize(self.line, (rows, columns))

    def _read(self, timeout):
        before = len(self.received)
        while select.select([self._keyboard], [], [], timeout)[0]:
            data, timeout = os.read(self._keyboard, 1 << 16), 0
            self.received += data
            self._emulator.feed(data)
        return len(self.received) > before

    @property
    def text(self):
        return "\n".join(line.rstrip() for line in self.screen.display)

    def shows(self, *wanted, without=None):
        def seen():
            text = self.text
            return all(each in text for each in wanted) and not (without and without in text)

        self._read(0)
        try:
            if not seen():
                until(lambda: self._read(0.1) and seen())
        except AssertionError:
            pytest.fail(f"expected {wanted} without {without!r} on this screen:\n{self.text}")

    def exit_code(self):
        until(lambda: not self._read(0.02) and self.process.poll() is not None)
        self._read(0)
        return self.process.returncode

    @property
    def restored(self):
        return termios.tcgetattr(self.line) == self._settings


@pytest.fixture
def terminal(box):
    return Terminal(box)
