"""A few trivial jobs that the launcher runs in a scratch folder, before it forks any keeper.

CPython fills caches and rewrites bytecode when code first runs. If the launcher does that, all
keepers share those pages. If each keeper does it, a running job costs half as much memory again.
"""

import _socket
import os
from contextlib import suppress

from supervisord_agent.files.job_folder import WARM_UP_PREFIX, JobFolder, encode_launch_spec
from supervisord_agent.system import linux, packet_sockets

from . import protocol
from .keeper import Keeper, serve

_ROUNDS = 10  # CPython 3.11 specialises a function at its eighth call.
_LAUNCH_SPEC = encode_launch_spec(
    {
        "cwd": "/",
        "env": "LANG=C\0",
        "umask": 0o077,
        "timeout": 5.0,
        "separate_stderr": False,
        "max_output": 1 << 20,
        "kind": "task",
    }
)


def warm_up(home: str, shell: str) -> None:
    folder = JobFolder(f"{home}/{WARM_UP_PREFIX}{os.getpid()}", "job")
    child_ended = linux.watch_children()
    with suppress(OSError):  # The warm-up only saves memory, so it may fail on a full disk.
        os.mkdir(folder.home)
        for _ in range(_ROUNDS):
            _run_one_job(folder, shell, child_ended)
    os.close(child_ended)
    made = (folder.artifacts, folder.path, f"{folder.home}/jobs", f"{folder.home}/keepers")
    for path in (*made, folder.home):
        with suppress(OSError):
            os.rmdir(path)


def _run_one_job(folder: JobFolder, shell: str, child_ended: int) -> None:
    ours, theirs = _socket.socketpair(_socket.AF_UNIX, packet_sockets.KIND)
    try:
        # There is no start file yet. With one, `serve` would wait for a commit, or sync `exit`.
        protocol.send(theirs, "start", job=folder.job_id)
        theirs.send(b" ")  # A malformed packet counts as a hang-up. gVisor drops an empty one.
        serve(folder.home, shell, ours, child_ended)

        folder.prepare(b"echo", _LAUNCH_SPEC)
        protocol.send(theirs, "watch", stream="output", offset=0)
        if (claimed := folder.claim()) is not None:
            keeper = Keeper(folder, claimed, ours, child_ended)
            keeper.run(shell)
            keeper.close()
    finally:
        ours.close()
        theirs.close()
        folder.remove("command", "output")
        folder.tidy()
