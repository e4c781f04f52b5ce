"""Getting the tabs in a text past a line editor, which would take each for "complete this word"."""

import re

from ... import AsyncClient
from ...protocol.errors import Invalid
from ...protocol.records import Job
from ...text import clean

_WINDOW = 256 << 10
_RECENT = 4 << 10
_OTHER_KEYS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]")
_PASTE, _FULL_SCREEN, _CURSOR = b"2004", b"1049", b"25"


async def protect(client: AsyncClient, job: Job, text: str) -> str:
    """What to type for `text` to arrive. Tabs at its end, or among other keys, stay keys."""
    body = text.rstrip("\t") if text.endswith("\t") else text.removesuffix("\n")
    if not job.pty or "\t" not in body or _OTHER_KEYS.search(text):
        return text
    written = await client.read(job.id, max(0, job.output_bytes - _WINDOW), 2 * _WINDOW)
    if _mode(written, _FULL_SCREEN) or _mode(written, _CURSOR) is False:
        return text  # In an editor or a form, letters and tabs may be commands.
    takes_pastes, ending = _mode(written, _PASTE), text[len(body) :]
    if takes_pastes:
        return f"\x1b[200~{body}\x1b[201~{ending}"
    if job.needs_input and clean(written[-_RECENT:]).rpartition("\n")[2].strip():
        # Ctrl-V quotes the next key, in readline and in the terminal's own line mode.
        return body.replace("\t", "\x16\t") + ending
    if takes_pastes is False and not job.needs_input:
        raise Invalid(
            f"Nothing was typed: job {job.id} is busy, and its shell would later take the tabs "
            "for completion. Send this when it is back at its prompt.",
            job.id,
        )
    return text


def _mode(written: bytes, number: bytes) -> bool | None:
    """Whether the terminal mode was last turned on or off, or `None` if neither."""
    on, off = (written.rfind(b"\x1b[?" + number + switch) for switch in (b"h", b"l"))
    return None if on == off else on > off
