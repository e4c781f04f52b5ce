"""Jobs that the launcher keeps itself, in a scratch folder, before it forks any keeper.

The interpreter fills caches and rewrites bytecode as code first runs. Done here, those writes are
shared by every keeper. Left to the keepers, they would add a third to each one's memory.
So these jobs take the path of a real one as closely as they can.
"""

import os
from contextlib import suppress

from supervisord_agent.files.job_folder import JobFolder, encode_launch_spec
from supervisord_agent.system import packet_sockets
from supervisord_agent.system.linux import watch_children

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
    folder = JobFolder(f"{home}/rehearsal-{os.getpid()}", "job")
    child_ended = watch_children()
    with suppress(OSError):  # It only saves memory, so a full disk may prevent it.
        os.mkdir(folder.home)
        for _ in range(_ROUNDS):
            _keep_one(folder, shell, child_ended)
    os.close(child_ended)
    made = (folder.artifacts, folder.path, f"{folder.home}/jobs", f"{folder.home}/keepers")
    for path in (*made, folder.home):
        with suppress(OSError):
            os.rmdir(path)


def _keep_one(folder: JobFolder, shell: str, child_ended: int) -> None:
    ours, theirs = packet_sockets.pair()
    try:
        # With a ticket, `serve` would go on to wait for the ending to be recorded, or sync it.
        protocol.send(theirs, "start", job=folder.job_id)
        theirs.send(b"")  # Reads as a hang-up.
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
