"""Stand-ins for `json` and `contextlib`, which keepers do not load: see the package's docstring."""

from __future__ import annotations

import _json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class _JsonDialect:
    strict = True
    parse_int, parse_float, parse_constant = int, float, float

    def __getattr__(self, hook: str) -> None:
        return None


_scan = _json.make_scanner(_JsonDialect())  # type: ignore[arg-type]
_render = _json.make_encoder(
    None, repr, _json.encode_basestring_ascii, None, ": ", ", ", False, False, True
)


def from_json(data: bytes) -> Any:
    """Raises `ValueError`, as `json.loads` does."""
    try:
        return _scan(data.decode().lstrip(), 0)[0]
    # SystemError is what Python 3.11's scanner raises when `json` is not loaded.
    except (StopIteration, RecursionError, SystemError):
        raise ValueError("not JSON") from None


def to_json(value: object) -> bytes:
    return "".join(_render(value, 0)).encode()


class suppress:
    def __init__(self, *errors: type[Exception]) -> None:
        self._errors = errors

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: type[BaseException] | None, error: object, traceback: object) -> bool:
        return kind is not None and issubclass(kind, self._errors)
