"""When someone last typed on each terminal."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from glob import glob
from typing import NamedTuple


class Terminal(NamedTuple):
    path: str
    device: int
    last_input: float
    """When a program last read from it, as `w` shows. The kernel updates this every 8 s at most."""


def of_user(uid: int) -> Iterator[Terminal]:
    """Found by their owner, because tmux, editors and containers leave theirs out of utmp."""
    for path in sorted(glob("/dev/pts/[0-9]*") + glob("/dev/tty[1-9]*") + glob("/dev/ttyS*")):
        with suppress(OSError):
            if (found := os.stat(path)).st_uid == uid and stat.S_ISCHR(found.st_mode):
                yield Terminal(path, found.st_rdev, found.st_atime)
