"""The environment that this process was given, which Python changes as it starts."""

import os
from contextlib import suppress


def undo_locale_coercion() -> None:
    """In the C locale, Python sets LC_CTYPE (PEP 538). That would change how jobs handle text."""
    with suppress(OSError), open("/proc/self/environ", "rb") as file:
        given = dict(entry.partition(b"=")[::2] for entry in file.read().split(b"\0"))
        if b"LC_CTYPE" in given:
            os.environb[b"LC_CTYPE"] = given[b"LC_CTYPE"]
        else:
            os.environb.pop(b"LC_CTYPE", None)
