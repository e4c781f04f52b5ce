"""A child's stdin, which we can write to even after the child has exited."""

import os


class InputPipe:
    """We keep the reading end open too, so that a write never raises SIGPIPE.

    That signal kills a program that does not ignore it, and not every Mac has MSG_NOSIGNAL.
    """

    def __init__(self) -> None:
        reader, writer = os.pipe()
        self.reader = os.fdopen(reader, "rb", buffering=0)
        self._writer = os.fdopen(writer, "wb", buffering=0)

    def write(self, data: bytes) -> None:
        """Only for a few short lines: if the child has exited, nothing empties the pipe."""
        while data:
            data = data[self._writer.write(data) :]

    def close(self) -> None:
        self._writer.close()
        self.reader.close()
