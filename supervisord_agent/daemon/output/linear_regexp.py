"""Compiling a pattern so that it matches within a line, in linear time. This is RE2's work."""

import re
from typing import Any

_MAX_INSTRUCTIONS = 5000
# Texts separated by `|`, each with optional anchors. Python's `re` reads these as RE2 does, and has
# nothing to backtrack over. Their length is limited because `re` holds the GIL while it searches.
_TEXT = r"\^?(?:[^\\.*+?()\[\]{}|^$\n]|\\[ -/:-@\[-`{-~])*\$?"
_PLAIN = re.compile(rf"{_TEXT}(?:\|{_TEXT})*")
_MAX_PLAIN_BYTES = 200


def compile_linear(source: str) -> Any:
    """The result searches bytes. A `ValueError` gives the cause and the next step."""
    pattern = b"(?m)" + source.encode()
    try:
        import re2  # Most daemons never need its memory.
    except ModuleNotFoundError:  # It has no wheel for musl, so it is not installed there.
        if len(source.encode()) <= _MAX_PLAIN_BYTES and _PLAIN.fullmatch(source):
            return re.compile(pattern)
        raise ValueError(
            "it needs RE2, which the daemon's Python lacks. Run `pip install google-re2` there "
            f"(on Alpine that compiles it), or give up to {_MAX_PLAIN_BYTES} bytes of plain texts "
            "separated by |, as in error|FAILED, and escape . ( [ * + ? with \\."
        ) from None
    options = re2.Options()
    options.log_errors, options.never_nl, options.never_capture = False, True, True
    try:
        regexp = re2.compile(pattern, options)
        if regexp.programsize <= _MAX_INSTRUCTIONS:
            return regexp
        cause = "it is too large"
    except re2.error as error:
        cause = error.args[0].decode(errors="replace").replace("(?m)", "")
    raise ValueError(
        f"{cause[:300]}. Write a regular expression without look-around or back-references, "
        "and escape ( [ * + with \\."
    )
