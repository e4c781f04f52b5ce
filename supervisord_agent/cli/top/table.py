"""The list of jobs. Only the visible rows are drawn, so a long queue costs nothing."""

from typing import ClassVar

from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Region, Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip

from supervisord_agent_client import Job

from . import rows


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
        """The selection or the visible rows have changed."""

    def __init__(self) -> None:
        super().__init__()
        self._jobs: list[Job] = []
        self._index = 0

    @property
    def selected(self) -> Job | None:
        return self._jobs[self._index] if self._jobs else None

    @property
    def visible_jobs(self) -> list[Job]:
        return self._jobs[self.scroll_offset.y :][: self.size.height]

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

    def on_resize(self) -> None:
        self.post_message(self.Moved())

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        self.post_message(self.Moved())

    def _scroll_to_selection(self) -> None:
        # The region is two lines high, because the headings cover the top line.
        self.scroll_to_region(Region(0, self._index, 1, 2), animate=False, immediate=True)

    def render_line(self, y: int) -> Strip:
        width, index = self.scrollable_content_region.width, self.scroll_offset.y + y - 1
        widths, style = rows.column_widths(width), self.rich_style
        if y == 0:
            line, style = rows.headings(widths), self.get_component_rich_style("table--heading")
        elif index < len(self._jobs):
            line = rows.row(self._jobs[index], widths)
            if index == self._index:
                style = self.get_component_rich_style("table--selected")
        else:
            return Strip.blank(width, style)
        return Strip(line.render(self.app.console)).adjust_cell_length(width).apply_style(style)
