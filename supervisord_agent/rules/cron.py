"""When a cron expression fires. Daylight saving is handled as Debian's cron handles it."""

from datetime import UTC, datetime

from cronsim import CronSim, CronSimError

from supervisord_agent_client import Invalid

from . import time_zones

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


def next_after(cron: str, timezone: str, moment: str) -> str | None:
    """The first instant after `moment`, if there is one within 50 years. Both are timestamps."""
    zone = time_zones.load(timezone)
    after = datetime.fromisoformat(moment)
    try:
        instants = CronSim(_NICKNAMES.get(cron.strip().lower(), cron), after.astimezone(zone))
    except (CronSimError, ValueError) as error:
        raise Invalid(
            f"The cron expression {cron!r} is wrong: {error}. Give minute, hour, day, month and "
            "weekday, like '0 9 * * mon-fri'."
        ) from None
    # When the clocks go back, cronsim's first instant can be in the past.
    due = next((each for each in instants if each.astimezone(UTC) > after), None)
    return None if due is None else due.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
