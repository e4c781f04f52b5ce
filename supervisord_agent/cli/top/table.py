"""The list of jobs. Only the visible rows are drawn, so a long queue costs nothing."""

from typing import ClassVar

from rich.text import Text
from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Region, Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip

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


def _column_widths(total: int) -> dict[str, int]:
    """The command and the last line share what is left. A narrow screen loses columns."""
    widths = {"ID": 10, "STATE": 12, "OWNER": 10, "AGE": 6, "CPU": 4, "MEMORY": 7}
    for heading, needs in (("OWNER", 110), ("ID", 90), ("MEMORY", 60), ("CPU", 60)):
        if total < needs:
            del widths[heading]
    left = max(8, total - sum(widths.values()) - _GAP * (len(widths) + 2))
    return widths | {"COMMAND": left // 2, "LAST LINE": left - left // 2}


def _cells(job: Job) -> dict[str, Text]:
    usage, printed = job.usage, phrases.last_line(job.tail or "")
    stage = phrases.broken_stage(job) if job.ok else ""
    latest = (
        (job.needs_input and job.prompt) or phrases.obstacle(job) or stage or printed or job.reason
    )
    mark, colour = ("!", AMBER) if stage else _MARKS.get(substate(job), ("✗", RED))
    code = f" {job.exit_code}" if job.state == "failed" and job.exit_code is not None else ""
    name = f"{one_line(job.name)} " if job.name else ""
    return {
        "ID": Text(job.id, GREY),
        "STATE": Text(f"{mark} {substate(job).replace('_', ' ')}{code}", colour),
        "OWNER": Text(one_line(job.owner), GREY),
        "AGE": Text(phrases.since(job.created_at)),
        "CPU": Text(f"{usage.cpu_percent:.0f}%" if usage else ""),
        "MEMORY": Text(phrases.size(usage.memory) if usage else ""),
        "COMMAND": Text.assemble((name, "bold"), one_line(job.command[:300])),
        "LAST LINE": Text(one_line((latest or "")[:300]), VIOLET if job.needs_input else GREY),
    }


class JobTable(ScrollView, can_focus=True):
    COMPONENT_CLASSES: ClassVar[set[str]] = {"table--heading", "table--selected"}
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,k", "move(-1)", "select", key_display="↑↓"),
        Binding("down,j", "move(1)", show=False),
        Binding("pageup", "move(-10)", show=False),
        Binding("pagedown", "move(10)", show=False),
        Binding("home", "move(-1_000_000)", show=False),
        Binding("end", "move(1_000_000)", show=False),
    ]

    class Moved(Message):
        """The user has selected another job."""

    def __init__(self) -> None:
        super().__init__()
        self._jobs: list[Job] = []
        self._index = 0

    @property
    def selected(self) -> Job | None:
        return self._jobs[self._index] if self._jobs else None

    @property
    def watched_jobs(self) -> list[Job]:
        """Those in view, and the selected one."""
        top = self.scroll_offset.y
        rows = {self._index, *range(top, top + self.size.height)}
        return [self._jobs[row] for row in rows if row < len(self._jobs)]

    def show(self, jobs: list[Job], select: str | None = None) -> None:
        """Keep the same job selected when rows move, so that a key never acts on the wrong job."""
        wanted = select or (self.selected and self.selected.id)
        self._jobs = jobs
        self.virtual_size = Size(0, len(jobs) + 1)
        index = next((at for at, job in enumerate(jobs) if job.id == wanted), 0)
        if index != self._index:
            self._index = index
            self.call_after_refresh(self._scroll_to_selection)
        self.refresh()

    def action_move(self, steps: int) -> None:
        self._index = max(0, min(self._index + steps, len(self._jobs) - 1))
        self._scroll_to_selection()
        self.refresh()
        self.post_message(self.Moved())

    def on_click(self, click: events.Click) -> None:
        if (offset := click.get_content_offset(self)) is not None and offset.y > 0:
            self.action_move(self.scroll_offset.y + offset.y - 1 - self._index)

    def _scroll_to_selection(self) -> None:
        # The region is two lines high, because the headings cover the top line.
        self.scroll_to_region(Region(0, self._index, 1, 2), animate=False, immediate=True)

    def render_line(self, y: int) -> Strip:
        width, index = self.scrollable_content_region.width, self.scroll_offset.y + y - 1
        widths, style = _column_widths(width), self.rich_style
        if y == 0:
            cells = {heading: Text(heading) for heading in widths}
            style = self.get_component_rich_style("table--heading")
        elif index < len(self._jobs):
            cells = _cells(self._jobs[index])
            if index == self._index:
                style = self.get_component_rich_style("table--selected")
        else:
            return Strip.blank(width, style)
        for heading, room in widths.items():
            cells[heading].truncate(room, overflow="ellipsis")
            cells[heading].align("right" if heading in _RIGHT_ALIGNED else "left", room)
        line = Text(" ") + Text(" " * _GAP).join(cells[heading] for heading in widths)
        return Strip(line.render(self.app.console)).adjust_cell_length(width).apply_style(style)
