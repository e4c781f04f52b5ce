"""A job's output in pieces that fit a model's context, and how far the model has read."""

from .. import AsyncClient
from ..records import Job
from ..text import clean
from ._definitions import JobOutput
from ._results import OUTPUT_LIMIT, ToolResult, collapse, job_result, last
from ._unread import Counters

_MATCHES = 100


class Reader:
    def __init__(self, client: AsyncClient, positions: Counters) -> None:
        self._client = client
        self._positions = positions
        self._read_to: dict[tuple[str, int], int] = {}

    async def result(self, job: Job, *remarks: str, from_start: bool = False) -> ToolResult:
        """The job as `shell` reports it, and as `job_wait` and `job_cancel` report its end."""
        self._read_to[job.id, job.attempt] = job.output_bytes
        return job_result(job, None, *remarks)

    async def summary(self, job: Job) -> str | None:
        """The output for the job's notification, or `None` to use its tail."""
        return None

    async def output(self, job: Job, asked: JobOutput) -> ToolResult:
        if asked.grep is not None:
            return await self.matches(job, asked.grep, asked.offset or 0)
        if asked.offset is not None:
            return await self.page(job, asked.offset)
        return await self.new(job)

    async def new(self, job: Job, *remarks: str, limit: int = OUTPUT_LIMIT) -> ToolResult:
        """The output since the last read, or only its end if there is too much."""
        if job.pty and (screen := await self._client.screen(job.id)).full_screen:
            self._read_to[job.id, job.attempt] = job.output_bytes
            return job_result(job, screen.text, "That is its screen now.", *remarks)
        start = self._read_to.get((job.id, job.attempt), 0)
        if job.output_bytes - start > limit:
            self._read_to[job.id, job.attempt] = job.output_bytes
            skipped = (
                f"{job.output_bytes - start:,} bytes are new, and that is their end. "
                f"To read them all, call job_output with offset={start}."
            )
            return job_result(job, last(job.tail or "", job, limit), skipped, *remarks)
        if job.output_bytes <= start:
            nothing = "No new output since your last read." if start else "No output."
            return job_result(job, "", nothing, *remarks)
        chunk = await self._client.read(job.id, start, job.output_bytes - start)
        self._read_to[job.id, job.attempt] = chunk.next_offset
        return job_result(job, collapse(clean(chunk)), *remarks)

    async def page(self, job: Job, offset: int) -> ToolResult:
        chunk = await self._client.read(job.id, offset, OUTPUT_LIMIT)
        if not chunk:
            return job_result(job, "", f"Nothing at offset {offset}: it has {chunk.size} bytes.")
        start = chunk.next_offset - len(chunk)
        goes_on = chunk.next_offset < chunk.size
        whole_lines = chunk[: chunk.rfind(b"\n") + 1]
        data = whole_lines if goes_on and whole_lines else chunk.data
        end = self._read_to[job.id, job.attempt] = start + len(data)
        remarks = [f"Those are bytes {start} to {end} of {chunk.size}."]
        if chunk.dropped:
            remarks.append(f"The {chunk.dropped:,} bytes before them are no longer on disk.")
        if goes_on:
            remarks.append(f"For more, call job_output with offset={end}.")
        return job_result(job, collapse(clean(data)), *remarks)

    async def matches(self, job: Job, pattern: str, offset: int) -> ToolResult:
        found = await self._client.search(job.id, pattern, offset, _MATCHES)
        if not found.lines and not found.more:
            return job_result(job, "", f"No line of its output matches {pattern!r}.")
        more = f"For more, call job_output with the same grep and offset={found.next_offset}."
        return job_result(job, as_text(found.lines), *[more] * found.more)


def as_text(matches: list[str]) -> str:
    """Join the matching lines, shortening each so that they all fit in one result."""
    width = OUTPUT_LIMIT // max(1, len(matches))
    return collapse(
        "\n".join(
            line if len(line) <= width else f"{line[:width]}[{len(line) - width:,} characters cut]"
            for line in matches
        )
    )
