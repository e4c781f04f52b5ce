"""The screen, its keys, and the tasks that keep it fresh."""

import asyncio
import signal
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, ClassVar

from rich.text import Text
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.screen import ModalScreen
from textual.theme import Theme
from textual.widgets import Footer, Input, Static

from supervisord_agent_client import AsyncClient, Job, SvaError
from supervisord_agent_client.text import one_line

from ..display import phrases
from . import table
from .board import Board
from .output import Output

_FRAME = 0.2
_CLOCK_TICK = 1.0
_THEME = Theme(
    "sva",
    primary=table.BLUE,
    accent=table.AMBER,
    error=table.RED,
    foreground="#d5dbe5",
    background="#14181f",
    surface="#1b212b",
    panel="#232b38",
)


class Confirm(ModalScreen[bool]):
    """Asks before a job is cancelled or restarted."""

    BINDINGS: ClassVar[list[BindingType]] = [
        ("y", "dismiss(True)"),
        ("n,q,escape", "dismiss(False)"),
    ]

    def __init__(self, verb: str, job: Job) -> None:
        super().__init__()
        self._question = Content.assemble(
            (one_line(f"{verb} job {job.id} of {job.owner}?"), "bold"),
            f"\n\n{one_line(job.command[:300])}\n\n",
            ("y", "bold $accent"),
            " yes   ",
            ("n", "bold $accent"),
            " no",
        )

    def compose(self) -> ComposeResult:
        yield Static(self._question)


class Top(App[SvaError]):
    """`run` returns the error that ended the app, if there was one."""

    TITLE = "sva top"
    CSS_PATH = "top.tcss"
    AUTO_FOCUS = "JobTable"
    ENABLE_COMMAND_PALETTE = False
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("c", "cancel", "cancel"),
        Binding("r", "restart", "restart"),
        Binding("p", "pause", "pause/resume"),
        # With priority, `/` acts before the next key, so a quickly typed `c` cannot cancel a job.
        Binding("slash", "filter", "filter", priority=True),
        Binding("escape", "unfilter", "clear filter"),
        Binding("q", "quit", "quit"),
        Binding("ctrl+c", "quit", show=False, priority=True),
    ]

    def __init__(self, client: AsyncClient, only_owner: str | None = None) -> None:
        super().__init__()
        self.register_theme(_THEME)
        self.theme = _THEME.name
        self._client = client
        self._board = Board(client, only_owner)
        self._stale = asyncio.Event()
        self._followed: str | None = None
        self._restarted: str | None = None
        self._counts = Static(id="counts")
        self._table = table.JobTable()
        self._output = Output(client)
        self._filter = Input(
            placeholder="Filter by id, state, owner, name or command", compact=True
        )

    def compose(self) -> ComposeResult:
        yield from (self._counts, self._filter, self._table, self._output, Footer())

    def on_mount(self) -> None:
        # The default action for SIGTERM would leave the terminal in raw mode.
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, self.exit)
        self._start_worker(partial(self._board.follow_events, self._stale.set), "events")
        self._start_worker(self._refresh_forever, "refresh")

    async def on_unmount(self) -> None:
        await self._client.close()

    def _start_worker(self, task: Callable[[], Awaitable[None]], group: str) -> None:
        async def run() -> None:
            try:
                await task()
            except SvaError as error:  # A view that silently went stale would mislead.
                if self.is_running:
                    self.exit(error)

        worker: Callable[[], Any] = run  # Not a coroutine: it may be cancelled before it starts.
        self.run_worker(worker, group=group)

    async def _refresh_forever(self) -> None:
        await self._stale.wait()
        while True:
            self._stale.clear()
            self._draw()
            await self._board.measure(self._table.visible_jobs)
            self._draw()
            await asyncio.sleep(_FRAME)  # Draw a burst of events only once.
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stale.wait(), _CLOCK_TICK - _FRAME)

    def _draw(self) -> None:
        jobs = self._board.ordered()
        self._counts.update(_counts(jobs))
        words = self._filter.value.lower().split()
        self._table.show(
            [job for job in jobs if _matches(job, words)] if words else jobs,
            select=self._restarted if self._restarted in self._board.jobs else None,
        )
        if self._restarted in self._board.jobs:
            self._restarted = None
        self._follow_selection()

    def _follow_selection(self) -> None:
        job = self._table.selected
        self._output.describe(job)
        if (job_id := job.id if job else None) != self._followed:
            self._followed = job_id
            self.workers.cancel_group(self, "output")
            if job_id is not None:
                self._start_worker(partial(self._output.follow, job_id), "output")

    def on_job_table_moved(self) -> None:
        self._follow_selection()
        self._stale.set()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "unfilter":
            return self._filter.display
        return action != "filter" or self.focused in (self._table, self._output)

    def action_filter(self) -> None:
        self._filter.display = True
        self.set_focus(self._filter)

    def action_unfilter(self) -> None:
        self._filter.clear()
        self.on_input_submitted()

    def on_input_changed(self) -> None:
        self._draw()
        self._stale.set()

    def on_input_submitted(self) -> None:
        self._filter.display = bool(self._filter.value)
        self.set_focus(self._table)
        self.refresh_bindings()

    def action_cancel(self) -> None:
        self._confirm_and_run("Cancel", self._client.cancel)

    def action_restart(self) -> None:
        async def restart(job_id: str) -> None:
            self._restarted = (await self._client.restart(job_id)).id

        self._confirm_and_run("Restart", restart)

    def action_pause(self) -> None:
        """It asks no question, because the same key undoes it."""
        if (job := self._table.selected) is not None:
            act = self._client.resume if job.paused else self._client.pause
            self.run_worker(self._run_and_report(act, job))

    async def _run_and_report(self, act: Callable[[str], Awaitable[object]], job: Job) -> None:
        try:
            await act(job.id)
        except SvaError as error:
            self.notify(one_line(str(error)), severity="error", markup=False)

    def _confirm_and_run(self, verb: str, act: Callable[[str], Awaitable[object]]) -> None:
        async def ask(job: Job) -> None:
            if await self.push_screen_wait(Confirm(verb, job)):
                await self._run_and_report(act, job)

        if (job := self._table.selected) is not None:
            self.run_worker(ask(job))


def _matches(job: Job, words: list[str]) -> bool:
    about = (job.id, job.state, table.substate(job), job.owner, job.name, job.queue, job.command)
    text = " ".join(filter(None, about)).lower()
    return all(word in text for word in words)


def _counts(jobs: list[Job]) -> Text:
    states = Counter(map(phrases.state, jobs))
    counts = (
        (states["running"], "running", table.BLUE),
        (sum(job.needs_input for job in jobs), "asking for input", table.VIOLET),
        (states["paused"], "paused", table.AMBER),
        (states["queued"], "queued", table.AMBER),
        (states["succeeded"], "succeeded", table.GREEN),
        (states["failed"] + states["timed_out"] + states["lost"], "failed", table.RED),
    )
    return Text.assemble(
        ("sva top", "bold"),
        *((f"   {count:,} {label}", colour) for count, label, colour in counts if count),
    )
