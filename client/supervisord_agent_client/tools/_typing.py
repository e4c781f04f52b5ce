"""`job_send`: typing into a job, and waiting for its reply."""

import hashlib
from dataclasses import replace

from .. import AsyncClient
from ..errors import Invalid
from ..records import Job
from ._definitions import JobSend
from ._reading import Reader
from ._results import ToolResult


class Typist:
    def __init__(self, client: AsyncClient, reader: Reader, wait: float) -> None:
        self._client = client
        self._reader = reader
        self._wait = wait

    async def send(self, job: Job, send: JobSend, key: str | None) -> ToolResult:
        """A call with the `key` of an earlier one types nothing."""
        if job.done:
            return replace(await self._reader.result(job, "Nothing was sent."), is_error=True)
        if not job.stdin:
            raise Invalid(
                f"Job {job.id} takes no input. To type into a command, run it with pty=true."
            )
        keys = send.keys or []
        ends_in_a_key = bool(keys) or not send.input[-1:].isprintable()
        enter = not ends_in_a_key if send.enter is None else send.enter
        token = key and hashlib.sha256(key.encode()).hexdigest()[:24]
        await self._client.send(job.id, send.input, keys=keys + ["enter"] * enter, token=token)
        job = await self._client.wait(job.id, self._wait, or_input=True)
        return await self._reader.new(job)

    async def first_prompt(self, job: Job) -> Job:
        """Wait for a job that has just started on a terminal."""
        return await self._client.wait(job.id, self._wait, or_input=True)

    async def terminal_hint(self, job: Job) -> str | None:
        """A remark for a finished job that had no terminal, if it seems to have needed one."""
        return None
