"""`job_send`: typing into a job, and showing its reply."""

import hashlib
import re
from dataclasses import replace

from ... import AsyncClient
from ...protocol.errors import Invalid
from ...protocol.records import Job
from ...text import clean
from .._definitions import JobOutput, JobSend
from .._reading import Reader
from .._results import ToolResult, job_result
from . import hints, tabs
from .settling import Expectation, await_reply

_INTERRUPT = re.compile(r"(?i)(\^|c-|(ctrl|control)[-+])[cd]")
_MOVES_UP = re.compile(rb"\x1b\[\d*[AF]")
_LONGEST_REDRAW = 64 << 10


class Typist:
    def __init__(self, client: AsyncClient, reader: Reader, wait: float) -> None:
        self._client = client
        self._reader = reader
        self._wait = wait

    async def send(self, job: Job, send: JobSend, key: str | None) -> ToolResult:
        """A call with the `key` of an earlier one types nothing, and shows the same reply."""
        keys = send.keys or []
        ends_in_a_key = bool(keys) or not send.input[-1:].isprintable()
        enter = not ends_in_a_key if send.enter is None else send.enter
        if enter:
            keys = [*keys, "enter"]
        token = key and hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest()[:24]
        if (offset := await self._type(job, send.input, keys, token)) is None:
            return replace(await self._reader.result(job, "Nothing was sent."), is_error=True)
        is_repeat = offset < job.output_bytes
        expected = _expectation(job, send.input, keys)
        job = await await_reply(self._client, job, offset, expected, self._wait)
        if screen := await self._redrawn_screen(job, offset):
            await self._reader.new(job)  # It counts as read.
            return job_result(job, screen, "That is its screen now.")
        if is_repeat and not (job.pty and (await self._client.screen(job.id)).full_screen):
            # The first result may never have reached the model.
            return await self._reader.output(job, JobOutput(job.id, offset=offset))
        return await self._reader.new(job)

    async def first_prompt(self, job: Job) -> Job:
        """Wait for a job that has just started on a terminal."""
        return await await_reply(self._client, job, 0, Expectation(prompt=True), self._wait)

    async def terminal_hint(self, job: Job) -> str | None:
        """A remark for a finished job that had no terminal, if it seems to have needed one."""
        if await hints.wanted_a_terminal(self._client, job):
            return (
                "It seems to have stopped at a prompt or for want of a terminal: run it with "
                "pty=true and answer with job_send, or give the answers as options."
            )
        return None

    async def _type(self, job: Job, text: str, keys: list[str], token: str | None) -> int | None:
        """The offset of the reply, or `None` if the job ended without this input."""
        if job.done:
            if not (token and job.stdin and (text or keys)):
                return None
            try:  # It succeeds only if an earlier call with this token was obeyed.
                return (await self._client.send(job.id, text, keys=keys, token=token)).output_bytes
            except Invalid:
                if job.state == "lost":  # The error says that nobody knows.
                    raise
                return None
        if not job.stdin:
            raise Invalid(
                f"Job {job.id} takes no input. To type into a command, run it with pty=true."
            )
        try:
            text = await tabs.protect(self._client, job, text)
        except Invalid:
            # The job may be busy with this very input, from an earlier call.
            earlier = await self._client.send(job.id, token=token)
            if earlier.output_bytes < job.output_bytes:
                return earlier.output_bytes
            raise
        return (await self._client.send(job.id, text, keys=keys, token=token)).output_bytes

    async def _redrawn_screen(self, job: Job, offset: int) -> str | None:
        """A menu rewrites only the lines that change, and those mean little by themselves."""
        if job.done or not job.pty or not 0 < job.output_bytes - offset <= _LONGEST_REDRAW:
            return None
        reply = await self._client.read(job.id, offset, job.output_bytes - offset)
        # A line editor that shows the cursor again has redrawn only its own prompt.
        if not _MOVES_UP.search(reply) or reply.rfind(b"\x1b[?25h") > reply.rfind(b"\x1b[?25l"):
            return None
        screen = await self._client.screen(job.id)
        rows = sum(len(line) // screen.columns + 1 for line in clean(reply).split("\n"))
        return screen.text if rows <= screen.rows else None


def _expectation(job: Job, text: str, keys: list[str]) -> Expectation:
    names = [key.strip().lower() for key in keys]
    ends_a_line = "enter" in names or "\n" in text or "\r" in text
    interrupts = any(map(_INTERRUPT.fullmatch, names)) or "\x03" in text or "\x04" in text
    return Expectation(
        prompt=interrupts or (ends_a_line and job.needs_input), output=ends_a_line, echo=text
    )
