"""Hiding secrets, by digest or by label. Mask first and cut second: half a secret has neither.

Output is masked twice. As it is read, each secret becomes one private character and padding, so
offsets stay valid and no cut can split it. Once it is clean text, that character becomes
`[masked $NAME]`, and so does any secret that an escape sequence had broken up.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar, cast

from msgspec import Struct
from msgspec.structs import asdict, replace

from supervisord_agent.files.job_folder import JobFolder
from supervisord_agent.secret_values import OUTLINE, SHORTEST, hash_of
from supervisord_agent_client import text
from supervisord_agent_client.protocol.conversation import MASK

from . import labels

T = TypeVar("T")

_DIGEST = re.compile(r"(\w{1,100}) ([89]|[1-9]\d{1,5}) ([0-3]{8}) ([0-9a-f]{1,32}) (\w{8})")
_FIRST_STAND_IN = 0x108000
_STAND_IN = re.compile("[\U00108000-\U0010fff0]")
_MOST_NAMES = 30_000
_LABELLED = "SECRET"
"""The first name, for a secret that only its label gives away."""
_LARGEST_FILE = 256 << 10
# A reader finds the job by these, and we chose them.
_NEVER_MASKED = ("id", "owner", "state", "dir")


@dataclass(frozen=True)
class Mask:
    digests: tuple[str, ...] = ()
    expects_more: bool = False
    """The output may end with a secret that is only half printed."""
    is_on: bool = True

    def __bool__(self) -> bool:
        return self.is_on

    @cached_property
    def _parsed(self) -> list[tuple[str, ...]]:
        """A job can write anything to its file of digests."""
        return [found.groups() for found in map(_DIGEST.fullmatch, self.digests) if found]

    @cached_property
    def _names(self) -> list[str]:
        return [_LABELLED, *sorted({name for name, *_ in self._parsed})[:_MOST_NAMES]]

    @cached_property
    def _index(self) -> dict[bytes, dict[tuple[int, str], dict[str, str]]]:
        """Each secret's stand-in: by outline, then by length and salt, and then by hash."""
        stand_ins = {name: chr(_FIRST_STAND_IN + at) for at, name in enumerate(self._names)}
        index: dict[bytes, dict[tuple[int, str], dict[str, str]]] = {}
        for name, length, outline, salt, hashed in self._parsed:
            hashes = index.setdefault(outline.encode(), {}).setdefault((int(length), salt), {})
            hashes.setdefault(hashed, stand_ins.get(name, chr(_FIRST_STAND_IN)))
        return index

    @cached_property
    def longest(self) -> int:
        """How much text on each side of a slice decides what is masked in it."""
        lengths = (int(length) for _, length, *_ in self._parsed)
        return max([labels.REACH, *lengths]) if self else 0

    def with_gains(self, folder: JobFolder) -> "Mask":
        """Add the secrets that a running job has gained since this was made. It blocks."""
        new = {*gained_in(folder)} - {*self.digests} if self.expects_more else ()
        return Mask((*self.digests, *sorted(new)), expects_more=True) if new else self

    def blank(self, data: bytes, start: int, stop: int, *, is_end: bool) -> bytes:
        """`data[start:stop]` with stand-ins. `data` goes `longest` bytes further on each side."""
        blanked = bytearray(data)
        for begin, end, stand_in in self._find(data, is_end and self.expects_more):
            if (room := min(end, stop) - (begin := max(begin, start))) > 0:
                shown = stand_in.encode()
                blanked[begin : begin + room] = (shown if room >= 4 else b"").ljust(room, b"\0")
        return bytes(blanked[start:stop])

    def stream(self, data: bytes, stop: int, start: int = 0) -> tuple[bytes, int]:
        """`data[start:stop]` with masks, and where it really stops, which is outside any secret.

        What is streamed cannot be taken back, so what may be half a secret is left for later.
        """
        pieces = []
        if self.expects_more:
            stop = min(stop, labels.undecided_from(data))
        secrets = self._find(data, self.expects_more) if self else ()
        for begin, end, stand_in in secrets:
            if self.expects_more and end == len(data):
                stop = min(stop, begin)
            elif begin < stop and end > start:
                pieces += [data[start:begin], _STAND_IN.sub(self._spell_out, stand_in).encode()]
                start, stop = end, max(stop, end)
        return b"".join([*pieces, data[start:stop]]), max(start, stop)

    def clean(self, raw: bytes) -> str:
        return self.text(text.clean(raw))

    def text(self, plain: str) -> str:
        if not self:
            return plain
        data, pieces, position = plain.encode(errors="surrogateescape"), [], 0
        for begin, end, stand_in in self._find(data):
            pieces += [data[position:begin], stand_in.encode()]
            position = end
        joined = b"".join([*pieces, data[position:]]).decode(errors="surrogateescape")
        return _STAND_IN.sub(self._spell_out, joined)

    def apply(self, value: T) -> T:
        """Mask every string in a record, a list or a dict."""
        masked: Any = value
        if not self:
            return value
        if isinstance(value, str):
            masked = self.text(value)
        elif isinstance(value, list):
            masked = list(map(self.apply, value))
        elif isinstance(value, dict):
            masked = {self.apply(key): self.apply(each) for key, each in value.items()}
        elif isinstance(value, Struct):
            fields = asdict(value).items()
            changes = {n: self.apply(each) for n, each in fields if each and n not in _NEVER_MASKED}
            masked = replace(value, **changes)
        return cast(T, masked)

    def _spell_out(self, stand_in: re.Match[str]) -> str:
        at = ord(stand_in[0]) - _FIRST_STAND_IN
        return MASK.format(self._names[at]) if at < len(self._names) else stand_in[0]

    def _find(self, data: bytes, is_unfinished: bool = False) -> Iterator[tuple[int, int, str]]:
        """The start, end and stand-in of each secret, in order and with no overlap."""
        position = 0
        found = self._matches(data, is_unfinished) if len(data) >= SHORTEST else ()
        for begin, end, stand_in in sorted(found, key=lambda each: (each[0], -each[1])):
            if end > position:
                yield max(begin, position), end, stand_in
                position = end

    def _matches(self, data: bytes, is_unfinished: bool) -> Iterator[tuple[int, int, str]]:
        outlines = data.translate(OUTLINE)
        last_word = max(map(data.rfind, b" \t\r\n")) + 1 if is_unfinished else len(data)
        for outline, candidates in self._index.items():
            at = -1
            while (at := outlines.find(outline, at + 1)) >= 0:
                for (length, salt), hashes in candidates.items():
                    if stand_in := hashes.get(hash_of(data[at : at + length], salt)):
                        yield at, at + length, stand_in
                    # A half-printed secret has no hash to check, so it must at least start a word.
                    elif at >= last_word and at + length > len(data) and _starts_a_word(data, at):
                        yield at, len(data), next(iter(hashes.values()))
        for value in labels.find(data, is_unfinished):
            yield value.begin, value.end, chr(_FIRST_STAND_IN)


NO_MASK = Mask(is_on=False)


def _starts_a_word(data: bytes, at: int) -> bool:
    return not data[at - 1 : at].isalnum()


def gained_in(folder: JobFolder) -> list[str]:
    """What `shell/secrets.bash` wrote."""
    with suppress(PermissionError):
        return folder.read_start("secrets", _LARGEST_FILE).decode(errors="replace").splitlines()
    return []
