"""A script with CRLF line ends. Bash would take each CR as part of a word, such as a file name."""

import re

_PLAIN_LINE_END = re.compile(rb"[^\r\n]\n")
# Up to a CR that ends a line outside quotes. A comment may have a lone quote.
_UNQUOTED_CRLF = re.compile(
    rb"""(?:(?<![^\s;])\#[^\r\n]*+|\$'(?:[^'\\]|\\.)*+'|'[^']*+'|"(?:[^"\\]|\\.)*+"|\\[^\r]"""
    rb"""|\r(?!\n|\Z)|[^'"\r])*+\r""",
    re.DOTALL,
)


def for_bash(script: bytes) -> bytes:
    """The CRs stay if all are in quotes, as in an HTTP request, or if they may be a heredoc's."""
    if b"\r" not in script or not _UNQUOTED_CRLF.match(script):
        return script
    if b"<<" in script and _PLAIN_LINE_END.search(script):
        return script
    return script.replace(b"\r\n", b"\n").removesuffix(b"\r")  # `$(cat file)` drops the last LF.
