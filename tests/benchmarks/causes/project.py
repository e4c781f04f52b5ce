"""What the generated projects have in common."""

from typing import NamedTuple

PLACES = {"early": 0.03, "middle": 0.5, "late": 0.97}
_TOPICS = ("error_codes", "parser", "on_error", "cache", "failover", "router", "errors", "store")
_COMPLAINTS = (
    "connection refused, will retry",
    "request failed with status 503",
    "could not parse the header",
    "invalid token for user",
    "cannot open the optional settings file",
    "timed out waiting for a lock",
    "rejected a malformed record",
)


class Build(NamedTuple):
    files: dict[str, str]
    command: str
    cause: tuple[str, ...]
    """Patterns for where the fault is and what it is. A result shows the cause if it has all."""


def units(count, place):
    """For each unit of a project: its number, a name that may say "error", and if it is faulty."""
    faulty = int(count * place)
    return [(n, f"u{n:03}_{_TOPICS[n % len(_TOPICS)]}", n == faulty) for n in range(count)]


def faulty_name(count, place):
    return next(name for _, name, is_faulty in units(count, place) if is_faulty)


def complaint(number):
    """What a passing test logs when it tries an error path."""
    return f"{_COMPLAINTS[number % len(_COMPLAINTS)]} (attempt {number})"
