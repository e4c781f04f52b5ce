"""Which files a sleeping thread is waiting to read, from its system call in /proc."""

import os
import select
import sys

_MAX_DESCRIPTORS = 1024

_X86_64 = {"read": (0, 19, 275), "poll": (7, 271), "select": (23, 270), "epoll": (232, 281, 441)}
_GENERIC = {"read": (63, 65, 76), "poll": (73,), "select": (72,), "epoll": (22, 441)}
_NUMBERS = {"x86_64": _X86_64, "aarch64": _GENERIC, "riscv64": _GENERIC}.get(os.uname().machine, {})
_CALLS = {b"%d" % number: call for call, numbers in _NUMBERS.items() for number in numbers}
SUPPORTED = bool(_CALLS)


def threads_of(pid: int) -> list[str]:
    return [f"/proc/{pid}/task/{thread}" for thread in os.listdir(f"/proc/{pid}/task")]


def waiting_call(thread: str, files: list[str]) -> str | None:
    """The kind of system call in which the thread waits to read one of the files, if it does."""
    number, *words = read_at(f"{thread}/syscall").split()
    if (call := _CALLS.get(number)) is None:
        return None
    awaited = _awaited(thread, call, int(words[0], 16), int(words[1], 16))
    return call if any(os.readlink(f"{thread}/fd/{each}") in files for each in awaited) else None


def _awaited(thread: str, call: str, first: int, second: int) -> list[int]:
    """The descriptors from which a system call with these first two arguments waits to read."""
    if call == "read":
        return [first]
    if call == "epoll":  # Lines of `tfd: 5 events: 19 …`.
        rows = map(bytes.split, read_at(f"{thread}/fdinfo/{first}").splitlines())
        return [int(row[1]) for row in rows if row[0] == b"tfd:" and int(row[3], 16) & 1]
    if call == "select":
        count = min(first, _MAX_DESCRIPTORS) if second else 0
        bits = int.from_bytes(read_at(f"{thread}/mem", second, (count + 7) // 8), "little")
        return [descriptor for descriptor in range(count) if bits >> descriptor & 1]
    entries = read_at(f"{thread}/mem", first, 8 * min(second, _MAX_DESCRIPTORS))
    return [
        descriptor
        for at in range(0, len(entries), 8)
        if (descriptor := int.from_bytes(entries[at : at + 4], sys.byteorder, signed=True)) >= 0
        and int.from_bytes(entries[at + 4 : at + 6], sys.byteorder) & select.POLLIN
    ]


def read_at(path: str, offset: int = 0, count: int = 1 << 16) -> bytes:
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        return os.pread(descriptor, count, offset)
    finally:
        os.close(descriptor)
