"""A job as one line of the table."""

from rich.text import Text

from supervisord_agent_client import Job
from supervisord_agent_client.text import one_line

from ..display import phrases

GREEN = "#8fd694"
BLUE = "#6cb6ff"
AMBER = "#e8c170"
RED = "#f47f7f"
VIOLET = "#d2a8ff"
GREY = "#8b95a5"

_MARKS = {
    "running": ("●", BLUE),
    "ready": ("●", GREEN),
    "asking": ("?", VIOLET),
    "paused": ("‖", AMBER),
    "queued": ("○", AMBER),
    "succeeded": ("✓", GREEN),
    "cancelled": ("-", GREY),
    "skipped": ("-", GREY),
}
_RIGHT_ALIGNED = ("AGE", "CPU", "MEMORY")
_GAP = 2


def substate(job: Job) -> str:
    """The job's state, except that a running job can also be "paused", "asking" or "ready"."""
    state = phrases.state(job)
    if state == "running" and (job.needs_input or job.ready):
        return "asking" if job.needs_input else "ready"
    return state


def badge(job: Job) -> Text:
    mark, colour = _MARKS.get(substate(job), ("✗", RED))
    code = f" {job.exit_code}" if job.state == "failed" and job.exit_code is not None else ""
    return Text(f"{mark} {substate(job).replace('_', ' ')}{code}", colour)


def column_widths(total: int) -> dict[str, int]:
    """The command and the last line share what is left. A narrow screen loses columns."""
    widths = {"ID": 10, "STATE": 12, "OWNER": 10, "AGE": 6, "CPU": 4, "MEMORY": 7}
    for heading, needs in (("OWNER", 110), ("ID", 90), ("MEMORY", 60), ("CPU", 60)):
        if total < needs:
            del widths[heading]
    left = max(8, total - sum(widths.values()) - _GAP * (len(widths) + 2))
    return widths | {"COMMAND": left // 2, "LAST LINE": left - left // 2}


def headings(widths: dict[str, int]) -> Text:
    return _line({heading: Text(heading) for heading in widths}, widths)


def row(job: Job, widths: dict[str, int]) -> Text:
    usage = job.usage
    latest = (
        (job.needs_input and job.prompt) or phrases.obstacle(job) or job.tail or job.reason or ""
    )
    name = f"{one_line(job.name)} " if job.name else ""
    cells = {
        "ID": Text(job.id, GREY),
        "STATE": badge(job),
        "OWNER": Text(one_line(job.owner), GREY),
        "AGE": Text(phrases.since(job.created_at)),
        "CPU": Text(f"{usage.cpu_percent:.0f}%" if usage else ""),
        "MEMORY": Text(phrases.size(usage.memory) if usage else ""),
        "COMMAND": Text.assemble((name, "bold"), one_line(job.command[:300])),
        "LAST LINE": Text(one_line(latest[:300]), VIOLET if job.needs_input else GREY),
    }
    return _line(cells, widths)


def _line(cells: dict[str, Text], widths: dict[str, int]) -> Text:
    for heading, width in widths.items():
        cells[heading].truncate(width, overflow="ellipsis")
        cells[heading].align("right" if heading in _RIGHT_ALIGNED else "left", width)
    return Text(" ") + Text(" " * _GAP).join(cells[heading] for heading in widths)
