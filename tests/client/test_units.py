from datetime import timedelta

import pytest

from supervisord_agent_client import Invalid
from supervisord_agent_client.units import parse_duration, parse_size


@pytest.mark.parametrize(
    ("value", "seconds"),
    [
        (90, 90),
        ("90", 90),
        ("1.5s", 1.5),
        (".5", 0.5),
        ("10m", 600),
        ("1h30m", 5400),
        (" 1 H 30 min ", 5400),
        ("250ms", 0.25),
        ("7 days", 604800),
        (timedelta(minutes=2), 120),
    ],
)
def test_durations(value, seconds):
    assert parse_duration(value, "it") == seconds


@pytest.mark.parametrize(
    "value", ["", "-1", -1, "1,5s", "1h30", "1:30", "5 parsecs", "nan", 1e99, True, None, "1.2.3s"]
)
def test_bad_durations_are_named(value):
    with pytest.raises(Invalid, match="grace must be a duration"):
        parse_duration(value, "grace")


@pytest.mark.parametrize(
    ("value", "size"),
    [(4096, 4096), ("500M", 500 << 20), ("2GiB", 2 << 30), ("1.5 kib", 1536), ("2 MB", 2_000_000)],
)
def test_sizes(value, size):
    assert parse_size(value, "it") == size


@pytest.mark.parametrize("value", ["", "-1M", -1, "1,000", "lots", "5X", "9" * 400, True])
def test_bad_sizes_are_named(value):
    with pytest.raises(Invalid, match="max_output must be a size"):
        parse_size(value, "max_output")
