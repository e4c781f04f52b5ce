"""When a cron expression fires, in a time zone. Daylight saving is handled as in Debian's cron."""

import re
import struct
from contextlib import suppress
from datetime import UTC, datetime, tzinfo
from io import BytesIO
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

from supervisord_agent_client import Invalid

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_POSIX_RULE = re.compile(r"([A-Za-z]{3,}|<[\w+-]+>)[+-]?\d[!-~]*")
# As a POSIX rule, UTC+2 is two hours behind UTC, which few who type it mean.
_BARE_OFFSET = re.compile(r"(UTC|GMT)[+-]?0*[1-9][\d:]*", re.IGNORECASE)
# One block of a TZif file (RFC 8536) that has one time type and no transitions.
_EMPTY_BLOCK = struct.pack(">5s15x6l7x", b"TZif2", 0, 0, 0, 0, 1, 1)
_MAX_FILE = 1 << 20


def next_after(cron: str, timezone: str, moment: str) -> str:
    """The first instant after `moment`, which must be within 50 years. Both are timestamps."""
    zone = load_zone(timezone)
    after = datetime.fromisoformat(moment)
    try:
        instants = CronSim(_NICKNAMES.get(cron.strip().lower(), cron), after.astimezone(zone))
    except (CronSimError, ValueError) as error:
        raise Invalid(
            f"The cron expression {cron!r} is wrong: {error}. Give minute, hour, day, month and "
            "weekday, like '0 9 * * mon-fri'."
        ) from None
    # When the clocks go back, cronsim's first instant can be in the past.
    for each in instants:
        if (due := each.astimezone(UTC)) > after:
            return due.strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    raise Invalid(f"The cron expression {cron!r} never fires. Check its day and month.")


def check_given_zone(zone: str) -> None:
    """Refuse the forms that are right in TZ, but not from a caller."""
    if zone.startswith("/") or _BARE_OFFSET.fullmatch(zone):
        raise Invalid(
            f"The time zone {zone!r} cannot be used. Give one like Europe/Berlin, or Etc/GMT-2 "
            "for two hours ahead of UTC."
        )


def load_zone(zone: str) -> tzinfo:
    """In any of the forms that the TZ variable takes: a name, a POSIX rule or a file."""
    if zone.upper() == "UTC":
        return UTC
    if zone.startswith("/"):
        try:
            with open(zone, "rb") as file:
                return _from_tzif(file.read(_MAX_FILE))
        except (OSError, ValueError) as error:
            raise Invalid(f"The time zone file {zone} cannot be read: {error}. Mend it.") from None
    with suppress(ZoneInfoNotFoundError, ValueError, OSError):
        return ZoneInfo(zone)
    if _POSIX_RULE.fullmatch(zone):
        with suppress(ValueError):  # zoneinfo reads such a rule only as the last line of a file.
            return _from_tzif(2 * _EMPTY_BLOCK + f"\n{zone}\n".encode())
    raise Invalid(
        f"The time zone {zone!r} is unknown. Give one like Europe/Berlin or UTC. "
        "If the name is right, install or upgrade tzdata."
    )


def _from_tzif(data: bytes) -> ZoneInfo:
    try:
        # Without a newline, zoneinfo reads a truncated last line for ever.
        return ZoneInfo.from_file(BytesIO(data + b"\n"))
    except (struct.error, AssertionError, IndexError):
        raise ValueError("it is damaged") from None
