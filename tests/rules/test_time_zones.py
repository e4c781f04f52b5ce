"""Each form of TZ means what it means to the C library."""

import subprocess
from datetime import UTC, datetime
from importlib.resources import files

import pytest

from supervisord_agent.rules import cron
from supervisord_agent.system.clock import local_timezone
from supervisord_agent_client import Invalid

BERLIN = files("tzdata").joinpath("zoneinfo/Europe/Berlin").read_bytes()


@pytest.mark.parametrize(
    "variable",
    [
        *("", ":", "UTC", "UTC0", "GMT+2", "JST-9", "<+0545>-5:45", "IST-5:30"),
        *("EST5EDT,M3.2.0,M11.1.0", "AEST-10AEDT,M10.1.0,M4.1.0/3"),
        *(":/etc/localtime", "{copy}", ":{copy}", ":/no/such/file"),
    ],
)
def test_the_local_zone_agrees_with_date(variable, tmp_path, monkeypatch):
    (tmp_path / "localtime").write_bytes(BERLIN)
    monkeypatch.setenv("TZ", variable.format(copy=tmp_path / "localtime"))
    for month in (1, 7):
        moment = datetime(2027, month, 15, tzinfo=UTC)
        expected = subprocess.check_output(["date", f"-d@{moment.timestamp():.0f}", "+%z"])
        assert f"{moment.astimezone(cron.load_zone(local_timezone())):%z}\n" == expected.decode()


def test_a_truncated_zone_file_is_refused(tmp_path):
    path = tmp_path / "localtime"
    for length in (0, 3, 30, 200, len(BERLIN) - 5):
        path.write_bytes(BERLIN[:length])
        with pytest.raises(Invalid, match="cannot be read"):
            cron.load_zone(str(path))


@pytest.mark.parametrize(
    "zone", ["Europe", "Mars", "CET-1CEST,M13.1.0", "ABC999", "a\0b", "JST-9\n"]
)
def test_what_is_no_zone_is_refused(zone):
    with pytest.raises(Invalid, match="unknown"):
        cron.load_zone(zone)
