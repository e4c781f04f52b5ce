"""Reading a harness's settings, and editing JSON so that every other byte stays as it was."""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from supervisord_agent_client import Invalid, whole_file

from .choices import NAME

Key = str | int

_STRING = r'("(?:[^"\\]|\\.)*+")'
_COMMENT = re.compile(rf"{_STRING}|//[^\r\n]*|/\*.*?\*/|\A\ufeff", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"{_STRING}|,(?=\s*[\]}}])")
_NEXT_TOKEN = re.compile(r"[^\s,:]")
_DECODER = json.JSONDecoder(parse_int=float, strict=False)  # `int` has a limit on digits.


class Settings:
    """A file that does not mention sva counts as empty, even if it cannot be parsed."""

    def __init__(self, path: Path, parse: Callable[[str], object] | None = None) -> None:
        """Without `parse` it is JSON, which may have comments and trailing commas."""
        self.path = path
        self._saved = path.read_bytes() if path.exists() else b""
        self._text = self._saved.decode(errors="surrogateescape")
        self._value: object = None
        if NAME in self._text or "supervisord" in self._text:
            try:
                self._value = (parse or _parse_json)(self._text)
            except (ValueError, RecursionError) as error:
                raise Invalid(f"Cannot read {path}: {error}. Mend that, and try again.") from None

    def get(self, *keys: Key) -> Any:
        """None if it is missing, or if something on the way to it has another type."""
        value: Any = self._value
        for key in keys:
            if key not in _keys_of(value):
                return None
            value = value[key]
        return value

    def keys(self, *keys: Key) -> list[Key]:
        """The keys of an object, or the indexes of an array."""
        return _keys_of(self.get(*keys))

    def remove(self, *keys: Key) -> None:
        start, _, end = _find(_as_json(self._text), keys)
        plain, text = _blank(_COMMENT, self._text), self._text
        before = len(plain[:start].rstrip())
        if plain[end:].lstrip().startswith(","):
            comma = plain.index(",", end)
            text = text[:comma] + text[comma + 1 :]
        elif plain[before - 1] == ",":
            text, start, end = text[: before - 1] + text[before:], start - 1, end - 1
        # The space before it goes too, unless that would move the rest of its line into a comment.
        if re.match(r"[ \t]*[\r\n]", text[end:]):
            start = len(text[:start].rstrip())
        self._change(text[:start] + text[end:])

    def append(self, *keys: Key, value: object) -> None:
        """Add to an array that is not empty."""
        start, _, end = _find(plain := _as_json(self._text), (*keys, self.keys(*keys)[-1]))
        indent = re.search(r"(\r?\n[ \t]*)?\Z", plain[:start])
        space = (indent and indent[0]) or " "
        self._change(f"{self._text[:end]},{space}{json.dumps(value)}{self._text[end:]}")

    def _change(self, text: str) -> None:
        self._text, self._value = text, _parse_json(text)

    @property
    def is_changed(self) -> bool:
        return self._encoded() != self._saved

    def save(self) -> None:
        whole_file.write(self.path, self._encoded())

    def _encoded(self) -> bytes:
        return self._text.encode(errors="surrogateescape")

    def back_up(self) -> Path:
        """Copy the file as it is on disk. No earlier copy is overwritten."""
        copy, content, number = Path(f"{self.path}.before-sva"), self.path.read_bytes(), 1
        while copy.exists() and copy.read_bytes() != content:
            number += 1
            copy = Path(f"{self.path}.before-sva.{number}")
        if not copy.exists():
            whole_file.write(copy, content, like=self.path, follow_link=False)
        return copy


def _keys_of(value: object) -> list[Key]:
    if isinstance(value, list):
        return list(range(len(value)))
    return list(value) if isinstance(value, dict) else []


def _parse_json(text: str) -> object:
    return _DECODER.decode(plain) if (plain := _as_json(text)).strip() else None


def _as_json(text: str) -> str:
    """Strict JSON, in which everything is at the same position."""
    return _blank(_TRAILING_COMMA, _blank(_COMMENT, text))


def _blank(pattern: re.Pattern[str], text: str) -> str:
    return pattern.sub(lambda found: found[1] or re.sub(r"[^\r\n]", " ", found[0]), text)


class _Entry(NamedTuple):
    start: int
    value_start: int
    end: int


def _find(text: str, keys: tuple[Key, ...]) -> _Entry:
    entry = _Entry(0, _next_token(text, 0), len(text))
    for key in keys:
        entry = dict(_entries(text, entry.value_start))[key]
    return entry


def _entries(text: str, opening: int) -> Iterator[tuple[Key, _Entry]]:
    """The entries of the object or array that begins at `opening`."""
    index, end = 0, opening + 1
    while text[start := _next_token(text, end)] not in "]}":
        key, value_start = index, start
        if text[opening] == "{":
            key, end = _DECODER.raw_decode(text, start)
            value_start = _next_token(text, end)
        _, end = _DECODER.raw_decode(text, value_start)
        yield key, _Entry(start, value_start, end)
        index += 1


def _next_token(text: str, position: int) -> int:
    return next(_NEXT_TOKEN.finditer(text, position)).start()
