"""Which lines of a log look like errors, and which of those to show first. It knows no tool.

A line is *marked* if it has a label such as `error:` or `FAILED`, and *worded* if it only speaks
of failure. Lines that differ only in numbers and quoted names count as one. Markers take turns, so
that a hundred lines that a passing test logs as `ERROR` cannot crowd out one `AssertionError:`.
"""

import re
from collections.abc import Iterator

from supervisord_agent_client import text

from .read import Block

_MARKED = re.compile(
    r"(?<![\w/.=-])(?:"
    r"(?i:error|fatal|panic|failure|failed|exception)(?: ?\[?[A-Z]*\d+\]?| in \w+)?:(?!:)"
    r"|(?:ERROR|FATAL|CRITICAL|PANIC|FAIL|FAILED|FAILURE|ERR!)(?![\w/.-])"
    r"|Traceback \(most|panicked at|undefined (?:reference|symbol)|Segmentation fault"
    r"|core dumped|command not found|Assertion .{0,200} failed"
    r")"
    r"|(?:Error|Exception)(?: \[\w+\])?(?::(?!:|$)|$)"
    r"|^E {3}|^\s*not ok\b|^\s*[\u2715-\u2718\u00d7]|: \*\*\* "
)
_WORDED = re.compile(
    r"(?<![\w/.=-])(?<!\bno )(?<!\b0 )"
    r"(?:errors?|fail(?:s|ed|ures?)?|fatal|exception|can(?:no|')t|could(?: no|n')t|unable to"
    r"|denied|refused|not found|no such|timed out|killed|aborted|out of memory)"
    r"(?![\w/(-]|\.\w|[:=] ?0\b)",
    re.IGNORECASE,
)
# A line is harmless if one of these comes before its marker, as in `warning: ... failed`.
_MILD = re.compile(
    r"\b(?:(?i:warning|note):|(?:WARN|WARNING|INFO|DEBUG|PASS|PASSED)\b)|^\s*(?:ok |[✓✔])"
)
_PASSED = re.compile(
    r"\b(?:ok|PASSED|XFAIL|SKIPPED)\b[\s\[\]\d%]*$|(?i:error|failed|failure): ?0\b"
)
_NUMBERS_AND_NAMES = re.compile(r"""\d+|'[^']{0,80}'|"[^"]{0,80}"|\u2018[^\u2019]{0,80}\u2019""")
# Every line that the patterns above can match has one of these, in lower case. Looking for
# plain text first is many times faster.
_KEYWORDS = (
    b"err|fail|fatal|panic|exception|critical|traceback|undefined |segmentation|dumped|not found"
    b"|not ok|cannot|could not|n't|unable to|denied|refused|no such|timed out|killed|aborted"
    b"|of memory|e   |*** |" + "\u2715|\u2716|\u2717|\u2718|\u00d7".encode()
).split(b"|")

_LONGEST_LINE = 2000
_MOST_MARKERS = 100
_MOST_PER_MARKER = 200
_MOST_UNLIKELY = 2
# A line that comes more often than this is likely to be routine.
_RARE = 5


class Suspects:
    def __init__(self) -> None:
        self._by_marker: dict[str, dict[str, tuple[int, int]]] = {}
        """The first offset and the count of each shape. Worded lines have the empty marker."""

    def search(self, block: Block) -> None:
        for start, stop in sorted(set(_lines_with_keywords(block.data))):
            raw = block.data[start : min(stop, start + _LONGEST_LINE)]
            line = text.plain(raw).rstrip().rpartition("\n")[2]
            if (marker := _marker_of(line)) is None:
                continue
            if marker in self._by_marker or len(self._by_marker) < _MOST_MARKERS:
                shapes = self._by_marker.setdefault(marker, {})
                shape = _NUMBERS_AND_NAMES.sub("", line)[:200]
                if shape in shapes or len(shapes) < _MOST_PER_MARKER:
                    first, count = shapes.get(shape, (block.offset + start, 0))
                    shapes[shape] = first, count + 1

    def ranked(self) -> list[int]:
        """The offsets of the lines, from the one that most deserves to be shown."""
        turns: list[tuple[int, int]] = []
        worded: list[int] = []
        routine: list[int] = []
        for marker, shapes in self._by_marker.items():
            rare = [offset for offset, count in shapes.values() if count <= _RARE]
            if marker:
                turns += enumerate(rare)
                # One faulty header gives the same error many times, so these still count.
                frequent = [offset for offset, count in shapes.values() if count > _RARE]
                turns += [(1, offset) for offset in frequent[:1]]
                routine += frequent[1:]
            else:
                worded = rare
        marked = [offset for _, offset in sorted(turns)]
        return marked + worded[:_MOST_UNLIKELY] + sorted(routine)[:_MOST_UNLIKELY]


def _marker_of(line: str) -> str | None:
    """The line's marker, which is empty if it is only worded, or `None` if it looks harmless."""
    marked = _MARKED.search(line)
    found = marked or _WORDED.search(line)
    if not found or _MILD.search(line, 0, found.start()) or _PASSED.search(line[-80:]):
        return None
    return _NUMBERS_AND_NAMES.sub("", marked[0]).strip()[:20] if marked else ""


def _lines_with_keywords(data: bytes) -> Iterator[tuple[int, int]]:
    lowered = data.lower()
    for keyword in _KEYWORDS:
        stop = 0
        while (found := lowered.find(keyword, stop)) >= 0:
            stop = data.find(b"\n", found) + 1 or len(data)
            yield data.rfind(b"\n", 0, found) + 1, stop


def is_marked(line: str) -> bool:
    return bool(_marker_of(line))


def shape_of(line: str) -> str:
    return _NUMBERS_AND_NAMES.sub("", line)[:200]
