"""The selected job's output."""

import asyncio
from contextlib import aclosing

from textual.containers import VerticalScroll
from textual.content import Content
from textual.widgets import Static

from supervisord_agent_client import AsyncClient, Job, NotFound, OutputExpired
from supervisord_agent_client.text import one_line

from ..display import phrases

_LINES = 300
_FRAME = 0.25


class Output(VerticalScroll):
    def __init__(self, client: AsyncClient) -> None:
        self._client = client
        self._text = Static(markup=False)
        super().__init__(self._text)

    def describe(self, job: Job | None) -> None:
        if job is None:
            self.border_title = self.border_subtitle = None
            self._text.update("No jobs to show. `sva start -- COMMAND` starts one.")
            return
        self.border_title = Content(one_line(f"{job.id}  {job.command[:300]}"))
        status = phrases.outcome(job) if job.done else phrases.note(job)
        self.border_subtitle = Content(one_line(status))

    async def follow(self, job_id: str) -> None:
        """Fetch the tail whenever the job writes, but only once a frame, however much it writes."""
        self.anchor()
        try:
            while True:
                job = await self._client.get(job_id)
                self._text.update("\n".join((job.tail or "").splitlines()[-_LINES:]))
                if job.done:
                    return
                await asyncio.sleep(_FRAME)
                more = self._client.follow(job.id, job.output_bytes, attempt=job.attempt)
                async with aclosing(more):
                    await anext(more, None)
        except (NotFound, OutputExpired) as gone:
            self._text.update(one_line(str(gone)))
