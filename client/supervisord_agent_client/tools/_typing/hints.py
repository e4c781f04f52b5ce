"""The signs that a job with no terminal ended because it needed one."""

import re
from contextlib import suppress

from ... import AsyncClient
from ...protocol.errors import OutputExpired
from ...protocol.records import Job
from ...text import MENU_QUESTION, hides_cursor

_LAST_LINES = 3
_MENU_LINES = 40
_LONGEST_LINE = 300
_RECENT = 8 << 10

# A prompt leaves the cursor after a space: `Name: `, `Remove it? `, `name: (app) `.
_OPEN_PROMPT = re.compile(r"\w.*[?:]( [(\[].*[)\]])? $|(?i:[(\[]y(es)?/no?[)\]])\W*$")
_COMPLAINT = re.compile(
    r"(?i)(n't|\b(not?|needs?|requires?|must be|without)) (\w+ ){0,4}(tty|terminal)\b"
    r"|\b(tty|terminal) (is )?(required|needed)|failed tty|/dev/tty\b|inappropriate ioctl"
    r"|EOF when reading a line|^EOFError$|raw mode is not supported|[(\[]y(es)?/no?[)\]]"
)


async def wanted_a_terminal(client: AsyncClient, job: Job) -> bool:
    if job.pty or job.state not in ("succeeded", "failed") or not job.tail:
        return False
    lines = [line for line in job.tail.split("\n")[-_MENU_LINES:] if len(line) < _LONGEST_LINE]
    last = [line for line in lines if line.strip()][-_LAST_LINES:]
    if last and job.tail.endswith(last[-1]) and _OPEN_PROMPT.search(last[-1]):
        return True
    if not job.ok and any(map(_COMPLAINT.search, last)):
        return True
    # Full-screen programs and menus show only in the escapes, which the tail has lost.
    asks = any(map(MENU_QUESTION.search, lines))
    if job.output_bytes > len(job.tail.encode()) and (asks or not job.ok):
        with suppress(OutputExpired):
            end = await client.read(job.id, max(0, job.output_bytes - _RECENT), _RECENT)
            gave_up_the_screen = not job.ok and b"\x1b[?1049l" in end.data
            return gave_up_the_screen or (asks and hides_cursor(end.data))
    return False
