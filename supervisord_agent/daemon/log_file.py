"""Keeping `daemon.log` small."""

import logging
import os
from contextlib import suppress
from pathlib import Path

_LARGEST = 2 << 20
_KEPT = 256 << 10


class Trimmer(logging.Handler):
    """Cuts the file in place, because keepers that outlive the daemon have it open to append."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):
            if self._path.stat().st_size > _LARGEST:
                with self._path.open("a+b") as log:
                    log.seek(-_KEPT, os.SEEK_END)
                    newest = log.read().partition(b"\n")[2]
                    log.truncate(0)
                    log.write(b"[earlier lines were dropped]\n" + newest)
