"""The screen, its keys, and the tasks that keep it fresh."""

import asyncio
import signal
import time
from collections import Counter
from contextlib import aclosing, suppress
from typing import ClassVar

from msgspec.structs import replace
from rich.text import Text
from textual import work
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.content import Content
from textual.screen import ModalScreen
from textual.theme import Theme
from textual.widgets import Footer, Input, Static

from supervisord_agent_client import AsyncClient, Job, NotFound, SvaError
from supervisord_agent_client.protocol.records import UNFINISHED_STATES
from supervisord_agent_client.text import one_line

from ..display import phrases
from . import table

_FINISHED_KEPT = 200
_UNFINISHED_KEPT = 20_000
_OUTPUT_LINES = 300
_FRAME = 0.2
_CLOCK_TICK = 1.0
_MEASURE_EVERY = 1.9  # Just under two ticks.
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


class Output(VerticalScroll):
    """The end of the selected job's output."""

    def __init__(self) -> None:
        self._text = Static(markup=False)
        self._job_id: str | None = None
        super().__init__(self._text)

    def show(self, job: Job | None) -> None:
        if job is None:
            self.border_title = self.border_subtitle = self._job_id = None
            self._text.update("No jobs to show. `sva start -- COMMAND` starts one.")
            return
        self.border_title = Content(one_line(f"{job.id}  {job.command[:300]}"))
        status = phrases.outcome(job) if job.done else phrases.note(job)
        self.border_subtitle = Content(one_line(status))
        if job.id != self._job_id:
            self._job_id = job.id
            self.anchor()
        elif job.tail is None:  # It is from an event, so keep the text until it is fetched again.
            return
        text = "\n".join((job.tail or "").splitlines()[-_OUTPUT_LINES:])
        if text != self._text.content:
            self._text.update(text)


class Top(App[SvaError]):
    """`run` returns the error that ended the app, if there was one."""

    TITLE = "sva top"
    CSS_PATH = "top.tcss"
    AUTO_FOCUS = "JobTable"
    ENABLE_COMMAND_PALETTE = False
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("c", "steer('Cancel')", "cancel"),
        Binding("r", "steer('Restart')", "restart"),
        Binding("p", "steer('Pause')", "pause/resume"),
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
        self._only_owner = only_owner
        self._jobs: dict[str, Job] = {}
        self._stale = asyncio.Event()
        self._counts = Static(id="counts")
        self._table = table.JobTable()
        self._output = Output()
        self._filter = Input(
            placeholder="Filter by id, state, owner, name or command", compact=True
        )

    def compose(self) -> ComposeResult:
        yield from (self._counts, self._filter, self._table, self._output, Footer())

    def on_mount(self) -> None:
        # The default action for SIGTERM would leave the terminal in raw mode.
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, self.exit)
        self._keep_fresh()

    async def on_unmount(self) -> None:
        await self._client.close()

    @work
    async def _keep_fresh(self) -> None:
        try:
            await asyncio.gather(self._follow_events(), self._refresh_forever())
        except SvaError as error:  # A view that silently went stale would mislead.
            if self.is_running:
                self.exit(error)

    async def _follow_events(self) -> None:
        everyone = self._only_owner is None
        async with aclosing(self._client.events(owner=self._only_owner)) as events:
            # List after subscribing, so that no change is missed.
            newest = await self._client.list(all_owners=everyone, limit=_FINISHED_KEPT)
            unfinished = await self._client.list(
                UNFINISHED_STATES, all_owners=everyone, limit=_UNFINISHED_KEPT
            )
            self._jobs = {job.id: job for job in newest + unfinished}
            self._stale.set()
            async for event in events:
                self._jobs[event.job.id] = event.job
                self._stale.set()

    async def _refresh_forever(self) -> None:
        """A finished job is fetched once, so an idle daemon gets no requests."""
        next_measure, followed = 0.0, None
        await self._stale.wait()
        while True:
            self._stale.clear()
            self._draw()
            all_are_due = time.monotonic() >= next_measure
            if all_are_due:
                next_measure = time.monotonic() + _MEASURE_EVERY
            watched = self._table.watched_jobs
            stale = (job for job in watched if job.tail is None or (all_are_due and not job.done))
            await asyncio.gather(*map(self._measure, stale))
            self._draw()
            await asyncio.sleep(_FRAME)  # Draw a burst of events only once.
            if (job := self._table.selected) and not job.done and job is not followed:
                followed = job
                self._measure_when_it_writes(job)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stale.wait(), _CLOCK_TICK - _FRAME)

    @work(exclusive=True, group="output")
    async def _measure_when_it_writes(self, job: Job) -> None:
        with suppress(SvaError):  # A lost daemon ends the events too, and they report it.
            more = self._client.follow(job.id, job.output_bytes, attempt=job.attempt)
            async with aclosing(more):
                await anext(more, None)
            await self._measure(job)
            self._stale.set()

    async def _measure(self, job: Job) -> None:
        """Fetch what events do not carry: usage, the tail, and what a queued job waits for."""
        try:
            fresh = await self._client.get(job.id)
        except NotFound:  # Clean-up has removed the job.
            fresh = job
        if self._jobs.get(job.id) is job:  # Do not overwrite an event, which may be newer.
            self._jobs[job.id] = replace(fresh, tail=fresh.tail or "")

    def _draw(self, select: str | None = None) -> None:
        """Running jobs, queued ones, and then the latest results. Older results are forgotten."""
        unfinished = [job for job in self._jobs.values() if not job.done]
        unfinished.sort(key=lambda job: (job.state == "queued", job.created_at))
        finished = [job for job in self._jobs.values() if job.done]
        finished.sort(key=lambda job: job.finished_at or "", reverse=True)
        jobs = unfinished + finished[:_FINISHED_KEPT]
        self._jobs = {job.id: job for job in jobs}
        self._counts.update(_counts(jobs))
        words = self._filter.value.lower().split()
        self._table.show([job for job in jobs if not words or _matches(job, words)], select)
        self._output.show(self._table.selected)

    def on_job_table_moved(self) -> None:
        self._output.show(self._table.selected)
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

    def action_steer(self, verb: str) -> None:
        if (job := self._table.selected) is not None:
            self._steer(verb, job)

    @work
    async def _steer(self, verb: str, job: Job) -> None:
        try:
            if verb == "Pause":  # It asks no question, because the same key undoes it.
                await (self._client.resume if job.paused else self._client.pause)(job.id)
            elif not await self.push_screen_wait(Confirm(verb, job)):
                return
            elif verb == "Cancel":
                await self._client.cancel(job.id, by=phrases.caller("top"))
            else:
                new = await self._client.restart(job.id, by=phrases.caller("top"))
                self._jobs.setdefault(new.id, new)  # Its event may not have come yet.
                self._draw(select=new.id)
        except SvaError as error:
            self.notify(one_line(str(error)), severity="error", markup=False)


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
