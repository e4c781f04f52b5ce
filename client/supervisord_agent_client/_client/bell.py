"""A pipe with which one thread interrupts another's `poll`."""

import os
from contextlib import suppress


class Bell:
    """Use it under a lock, so that nobody touches a descriptor that was closed and reused."""

    def __init__(self) -> None:
        self.descriptor, self._writer = os.pipe()
        os.set_blocking(self._writer, False)
        self._is_open = True

    def ring(self) -> None:
        if self._is_open:
            with suppress(BlockingIOError):  # The pipe is full, so it rings already.
                os.write(self._writer, b"\0")

    def silence(self) -> None:
        """Call this only when `descriptor` is readable."""
        if self._is_open:
            os.read(self.descriptor, 1 << 16)

    def close(self) -> None:
        self._is_open = False
        os.close(self._writer)
        os.close(self.descriptor)
