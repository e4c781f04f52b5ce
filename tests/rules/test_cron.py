"""Berlin's clocks skip 02:00 to 03:00 on 2027-03-28, and repeat that hour on 2027-10-31."""

import pytest

from supervisord_agent.rules.cron import next_after


@pytest.mark.parametrize(
    ("cron", "start", "in_utc"),
    [
        ("0 9 * * *", "03-27T00:00", ["03-27T08:00", "03-28T07:00"]),
        ("30 2 * * *", "03-27T12:00", ["03-28T01:00", "03-29T00:30"]),
        ("30 2 * * *", "10-30T12:00", ["10-31T00:30", "11-01T01:30"]),
        ("30 2 * * *", "10-31T01:10", ["11-01T01:30"]),
        ("30 * * * *", "10-31T00:00", ["10-31T00:30", "10-31T01:30", "10-31T02:30"]),
        ("30 * * * *", "03-28T00:00", ["03-28T00:30", "03-28T01:30"]),
    ],
)
@pytest.mark.parametrize("berlin", ["Europe/Berlin", "CET-1CEST,M3.5.0,M10.5.0/3"])
def test_daylight_saving_neither_drops_nor_doubles_a_firing(cron, start, in_utc, berlin):
    moment = f"2027-{start}:00.000000Z"
    for expected in in_utc:
        moment = next_after(cron, berlin, moment)
        assert moment == f"2027-{expected}:00.000000Z"
