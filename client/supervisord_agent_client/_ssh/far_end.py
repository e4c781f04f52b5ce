"""`sva remote`, the far end of an ssh login. It sends the `Origin`, then answers requests."""

import os
import select
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from tempfile import TemporaryFile
from typing import assert_never

import msgspec

from .._client.autostart import start_daemon
from .._client.origin import own_origin
from ..home import SVA, Home
from ..platforms import require_linux
from ..protocol import wire
from ..protocol.errors import SvaError
from .login import REPLY_PREFIX, Probe, ProbeResult, Run, RunResult


def serve() -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_IGN)
    _reply(result=own_origin())
    os.environ.pop("SVA_HOST", None)  # The client's requests are for this machine.
    for line in sys.stdin.buffer:
        try:
            question: Probe | Run = msgspec.json.decode(line, type=Probe | Run)
            match question:
                case Probe(path, start):
                    require_linux()
                    home = Home(path)
                    if start:
                        start_daemon(home, for_login=True)
                    _reply(result=ProbeResult(str(home), home.endpoints(), home.daemon_listens()))
                case Run(arguments):
                    _reply(result=_run(arguments))
                case unknown:
                    assert_never(unknown)
        except SvaError as error:
            _reply(error=wire.Failure(error.code, str(error)))


def _run(arguments: list[wire.OsText]) -> RunResult:
    command = [*SVA, *(os.fsdecode(wire.to_bytes(word)) for word in arguments)]
    with TemporaryFile() as stdout, TemporaryFile() as stderr:
        with subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr
        ) as child:
            _wait_with_heartbeats(child)
        stdout.seek(0)
        stderr.seek(0)
        return RunResult(child.returncode, stdout.read(), stderr.read())


def _wait_with_heartbeats(child: subprocess.Popen[bytes]) -> None:
    """Send heartbeats until the child exits. Terminate the child if the client disconnects."""
    ended, running = os.pipe()

    def close_at_exit() -> None:
        child.wait()
        os.close(running)

    threading.Thread(target=close_at_exit, daemon=True).start()
    try:
        while not select.select([ended, sys.stdin], [], [], wire.HEARTBEAT_INTERVAL)[0]:
            _write(b"\n")
    finally:
        os.close(ended)
        child.terminate()


def _reply(**outcome: object) -> None:
    # Start a new line, because the shell's profile may have printed text without a newline.
    _write(b"\n" + REPLY_PREFIX + msgspec.json.encode({"v": wire.VERSION} | outcome) + b"\n")


def _write(data: bytes) -> None:
    with suppress(BrokenPipeError):  # The client is gone, and we will see end of file on stdin.
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
