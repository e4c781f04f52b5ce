"""Which lines of a log look like errors, and how much room each deserves. It knows no tool.

Lines that differ only in numbers and quoted names count as one. Markers take turns, so that a
hundred lines that a passing test logs as `ERROR` cannot crowd out one `AssertionError:`.
"""

import math
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from supervisord_agent_client import text

from .read import Block


class Kind(NamedTuple):
    """A sign of an error, and the weights of the lines before it and after it."""

    pattern: re.Pattern[str]
    before: float
    after: float


class Suspect(NamedTuple):
    offset: int
    before: float
    after: float


_LABEL = re.compile(
    r"(?P<marker>(?<![\w/.-])(?<!\w=)(?:"
    r"(?i:error|fatal|panic|failure|failed|exception)s?(?: ?\[?[A-Z]*\d+\]?| in \w+)?:(?!:)"
    r"|(?:ERROR|FATAL|CRITICAL|PANIC|FAIL|FAILED|FAILURE|ERR!)(?![\w/.-])"
    r"|\[(?i:error|fatal|fail|failed)\]|(?i:level\W{1,4}(?:error|fatal))\b|^Failed to "
    r"|(?<=\w )not found:"
    r"|Traceback \(most|panicked at|undefined (?:reference|symbol)|Segmentation fault"
    r"|core dumped|command not found|Assertion .{0,200} failed"
    r")"
    r"|(?:Error|Exception)(?: \[\w+\])?(?::(?!:|$)|$|\) | \((?=\w+ \w))"
    r"|^E {3}|^\s*not ok\b|^\s*[\u2715-\u2718\u00d7\u2a2f])"
)
_BAD_EXIT = re.compile(
    r"\b(?i:exit(?:ed with)?(?: code| status):? [1-9]|exited with [1-9]|non-zero (?:exit|code))"
    r"|: \*\*\* "
)
# The word after the place is the marker, so that errors and warnings take turns in any language.
_PLACE = re.compile(
    r"\.[A-Za-z]\w{0,7}(?::\d+(?::\d+)?|\(\d+,\d+\)|: \w+ \d+): +(?P<marker>\S+)|^\s*\d+\) "
)
_WORD = re.compile(
    r"(?<![\w/.=-])(?<!\bno )(?<!\b0 )"
    r"(?:errors?|fail(?:s|ed|ing|ures?)?|fatal|exception|can(?:no|')t|could(?: no|n')t|unable to"
    r"|denied|refused|not found|no such|timed out|killed|aborted|out of memory|invalid|unexpected)"
    r"(?![\w/(-]|\.\w|[:=] ?0\b)",
    re.IGNORECASE,
)
_LABELLED = Kind(_LABEL, before=0.7, after=1)
_EXITED = Kind(_BAD_EXIT, before=1.5, after=0.25)  # It reports on what came before it.
_PLACED = Kind(_PLACE, before=0.35, after=0.5)
_WORDED = Kind(_WORD, before=0.1, after=0.15)
# What follows a label near the end is likely to be the final report.
_NEAR_THE_END_GAIN = 4

# A line is harmless if one of these comes before its marker, as in `warning: ... failed`.
_MILD = re.compile(
    r"\b(?:(?i:warning|note):|(?:WARN|WARNING|INFO|DEBUG|PASS|PASSED)\b)|^\s*(?:ok |[✓✔])"
)
_PASSED = re.compile(
    r"\b(?:ok|PASSED|XFAIL|SKIPPED)\b[\s\[\]\d%]*$|(?i:error|failed|failure)s?: ?0\b"
)
_NUMBERS_AND_NAMES = re.compile(
    r"""\d+(?: [AP]M\b)?|'[^']{0,80}'|"[^"]{0,80}"|\u2018[^\u2019]{0,80}\u2019"""
)
# Every line that has a marker has one of these, in lower case. Looking for them first is many
# times faster.
_KEYWORDS = (
    b"err|fail|fatal|panic|exception|critical|traceback|undefined |segmentation|dumped|not found"
    b"|not ok|cannot|could not|n't|unable to|denied|refused|no such|timed out|killed|aborted"
    b"|of memory|invalid|unexpected|exit|non-zero|e   |*** |"
    + "\u2715|\u2716|\u2717|\u2718|\u00d7|\u2a2f".encode()
).split(b"|")
_LIKE_A_PLACE = (
    re.compile(rb"\.[a-z]\w{0,7}+(?:\x1b\[[\d;]*[mk])*+(?:[:(][\d\x1b]|: \w+ \d+:)"),
    re.compile(rb"\)(?<=[\s\d]\d\)) "),
)

_LONGEST_LINE = 2000
_MOST_MARKERS = 100
_MOST_PER_MARKER = 200
# A line that comes more often than this is likely to be routine.
_RARE = 5


def is_marked(line: str) -> bool:
    """Whether a line of clean text is plainly an error."""
    return _marker_of(line[:_LONGEST_LINE].rstrip(), (_LABELLED, _EXITED)) is not None


def shape_of(line: str) -> str:
    """It is equal for lines that differ only in numbers, times and quoted names."""
    return _NUMBERS_AND_NAMES.sub("", line[:_LONGEST_LINE])[:200]


class Suspects:
    def __init__(self) -> None:
        self._by_marker: dict[Kind, dict[str, dict[str, tuple[int, int]]]] = {
            kind: {} for kind in (_LABELLED, _EXITED, _PLACED, _WORDED)
        }
        """The first offset and the count of each shape."""

    @property
    def has_label(self) -> bool:
        return bool(self._by_marker[_LABELLED])

    def search(self, block: Block) -> None:
        for start, stop in sorted(set(_candidates(block.data))):
            raw = block.data[start : min(stop, start + _LONGEST_LINE)]
            line = text.clean(raw.rstrip()).rstrip()
            if (found := _marker_of(line, self._by_marker)) is None:
                continue
            kind, marker = found
            if marker in (markers := self._by_marker[kind]) or len(markers) < _MOST_MARKERS:
                shapes, shape = markers.setdefault(marker, {}), shape_of(line)
                if shape not in shapes and len(shapes) == _MOST_PER_MARKER:
                    shapes.popitem()  # The last one matters more than those just before it.
                first, count = shapes.get(shape, (block.offset + start, 0))
                shapes[shape] = first, count + 1

    def ranked(self, near_the_end: int) -> list[Suspect]:
        """From the one that most deserves to be shown. `near_the_end` is an offset."""
        suspects = []
        for kind, markers in self._by_marker.items():
            for shapes in markers.values():
                for turn, offset in enumerate(_in_turn(list(shapes.values())), 1):
                    is_near = kind is _LABELLED and offset >= near_the_end
                    after = kind.after * (_NEAR_THE_END_GAIN if is_near else 1)
                    share = 1 / math.sqrt(turn)
                    suspects.append(Suspect(offset, kind.before * share, after * share))
        return sorted(suspects, key=lambda each: (-max(each.before, each.after), each.offset))


def _in_turn(shapes: list[tuple[int, int]]) -> list[int]:
    """The first, the last, the second and so on. Routine lines come after all the others."""
    order = (
        (count > _RARE, min(at, len(shapes) - 1 - at), offset)
        for at, (offset, count) in enumerate(shapes)
    )
    return [offset for *_, offset in sorted(order)]


def _marker_of(line: str, kinds: Iterable[Kind]) -> tuple[Kind, str] | None:
    for kind in kinds:
        if found := kind.pattern.search(line):
            if _MILD.search(line, 0, found.end()) or _PASSED.search(line[-80:]):
                return None
            return kind, shape_of(found.groupdict().get("marker") or "").strip()[:20]
    return None


def _candidates(data: bytes) -> Iterator[tuple[int, int]]:
    """The start and the end of each line that may have a marker."""
    lowered = data.lower()

    def line_at(found: int) -> tuple[int, int]:
        return data.rfind(b"\n", 0, found) + 1, data.find(b"\n", found) + 1 or len(data)

    for keyword in _KEYWORDS:
        line = 0, 0
        while (found := lowered.find(keyword, line[1])) >= 0:
            yield (line := line_at(found))
    for pattern in _LIKE_A_PLACE:
        line = 0, 0
        while place := pattern.search(lowered, line[1]):
            yield (line := line_at(place.start()))
