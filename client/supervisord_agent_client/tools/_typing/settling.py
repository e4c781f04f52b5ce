"""Deciding when a job has finished replying to what was typed.

A prompt or the job's end always finishes a reply. Silence does too, but not after a command that
was entered at a prompt, because a REPL may think for a long time before it answers.
"""

import asyncio
from contextlib import aclosing
from typing import NamedTuple

from ... import AsyncClient
from ...protocol.errors import OutputExpired
from ...protocol.records import Job

_QUIET = 0.6
# For a key that changes nothing.
_NO_REPLY = 1.5
# For an animation or a stream of log lines, which never goes quiet.
_LONGEST_REPLY = 2.5
_ENTERS_FULL_SCREEN = b"\x1b[?1049h"
# How much of a reply is read while a prompt is expected. A program takes the screen as it starts.
_MOST_WATCHED = 256 << 10


class Expectation(NamedTuple):
    prompt: bool
    """Whether to wait for a prompt, unless a program takes over the screen."""
    output: bool = True
    """Whether to wait for some output, however long that takes."""
    echo: str = ""
    """What was typed. Its echo is no reply."""


async def await_reply(
    client: AsyncClient, job: Job, offset: int, expected: Expectation, seconds: float
) -> Job:
    """The job once its reply, which starts at `offset`, is complete or `seconds` have passed."""
    prompted = asyncio.create_task(client.wait(job.id, seconds, or_input=True))
    settled = asyncio.create_task(_settles(client, job, offset, expected))
    try:
        await asyncio.wait([prompted, settled], return_when=asyncio.FIRST_COMPLETED)
        if not prompted.done() and settled.result():
            return await client.get(job.id)
        return await prompted
    finally:
        prompted.cancel()
        settled.cancel()
        await asyncio.gather(prompted, settled, return_exceptions=True)


async def _settles(client: AsyncClient, job: Job, offset: int, expected: Expectation) -> bool:
    """Returns false if only a prompt or the job's end can tell."""
    now = asyncio.get_running_loop().time
    echo = b"".join(expected.echo.encode(errors="replace").split())
    reply, latest = b"", None
    try:
        async with (
            asyncio.timeout(None if expected.prompt or expected.output else _NO_REPLY) as timer,
            aclosing(client.follow(job.id, offset)) as chunks,
        ):
            async for chunk in chunks:
                if latest is None:
                    reply += chunk
                    if _has_begun(reply, expected, echo):
                        latest = now() + _LONGEST_REPLY
                    elif len(reply) > _MOST_WATCHED + 2 * len(echo):
                        break
                if latest is not None:
                    timer.reschedule(min(now() + _QUIET, latest))
    except TimeoutError:
        return True
    except OutputExpired:
        pass
    return False


def _has_begun(reply: bytes, expected: Expectation, echo: bytes) -> bool:
    if expected.prompt:
        return _ENTERS_FULL_SCREEN in reply
    return not echo.startswith(b"".join(reply.split()))
