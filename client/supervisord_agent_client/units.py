"""Durations and sizes, as people type them."""

import re
from datetime import timedelta

from .protocol.errors import Invalid

Duration = float | str | timedelta

MAX_SECONDS = 10 * 365 * 86400

_NUMBER = r"(\d+(?:\.\d*)?|\.\d+)"
_SECONDS_IN = {
    spelling: seconds
    for seconds, spellings in {
        0.001: "ms msec millisecond milliseconds",
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
        604800: "w week weeks",
    }.items()
    for spelling in spellings.split()
}
_BYTES_IN = {"": 1, "b": 1, "bytes": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", start=1)
    for suffix, base in (("", 1024), ("i", 1024), ("ib", 1024), ("b", 1000))
}


def parse_duration(value: object, name: str) -> float:
    """Seconds in `90`, `"1.5s"`, `"1h30m"` or a timedelta. `name` is for error messages."""
    seconds: float | None = None
    if isinstance(value, timedelta):
        seconds = value.total_seconds()
    elif isinstance(value, str):
        seconds = _seconds_in(value.strip().lower())
    elif isinstance(value, int | float) and not isinstance(value, bool):
        seconds = value
    if seconds is None or not 0 <= seconds <= MAX_SECONDS:
        raise Invalid(
            f"{name} must be a duration from 0 to 10 years, not {value!r}. "
            "Write it like 90, 1.5s, 10m or 1h30m."
        )
    return float(seconds)


def _seconds_in(text: str) -> float | None:
    if re.fullmatch(_NUMBER, text):
        return float(text)
    term = rf"{_NUMBER}\s*([a-z]+)\s*"
    terms = re.findall(term, text)
    if not terms or re.sub(term, "", text) or any(unit not in _SECONDS_IN for _, unit in terms):
        return None
    return sum(float(number) * _SECONDS_IN[unit] for number, unit in terms)


def parse_size(value: object, name: str) -> int:
    """Bytes in `4096`, `"500M"` or `"2GiB"`. `M` and `MiB` count in 1024s, `MB` in 1000s."""
    match = re.fullmatch(rf"{_NUMBER}\s*([a-z]*)", str(value).strip().lower())
    if match and match[2] in _BYTES_IN:
        size = float(match[1]) * _BYTES_IN[match[2]]
        if size < 2**63:
            return int(size)
    raise Invalid(f'{name} must be a size, not {value!r}. Write it like "500M" or "2GiB".')
