"""Who listens on a TCP port. The kernel lists every socket, but not who has it."""

from contextlib import suppress

from .processes import Process, every_process

_LISTEN = "0A"


def listening_on(port: int) -> set[str]:
    """The sockets, named as in `Process.open_files`."""
    found = set()
    for table in ("tcp", "tcp6"):
        with suppress(OSError), open(f"/proc/net/{table}") as rows:
            for _, address, _, state, *rest in map(str.split, rows):
                if state == _LISTEN and address.endswith(f":{port:04X}"):
                    found.add(f"socket:[{rest[5]}]")
    return found


def holder_of(socket: str) -> Process | None:
    """`None` if we may not inspect it. This is slow: it looks at every open file."""
    return next((each for each in every_process() if socket in each.open_files().values()), None)
