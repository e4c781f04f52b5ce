"""`job_send`, and what else the tools know about terminals."""

import asyncio
import math
import re
from contextlib import suppress

from supervisord_agent_client import Invalid, Job, OutputExpired
from supervisord_agent_client.protocol import wire
from supervisord_agent_client.protocol.conversation import Answer, Report, TypeInto, refuse_masks
from supervisord_agent_client.text import MENU_QUESTION, clean, hides_cursor

from ...api import steering
from ...api.table import Call
from ...output.read import output_size
from ...output.screen import spell_key
from ...supervision.live_job import LiveJob
from ...wait_deadline import Deadline
from .reading import Reader, read_before, read_bytes
from .turn import Turn, tool

_CTRL_C = {"ctrl-c", "\x03"}
_MOVES_UP = re.compile(rb"\x1b\[\d*[AF]")
_LONGEST_REDRAW = 64 << 10


@tool
async def send(turn: Turn, op: TypeInto) -> Answer:
    if op.masked:
        refuse_masks(op.text)
    live, _ = await turn.target(op.id, op.token)
    job, size = live.job, await asyncio.to_thread(output_size, live.folder())
    # Typing into a shell runs commands with whatever rights that shell has.
    ours = (*wire.shown_sandbox(op.sandbox), op.launcher)
    if any(ours) and ours != (job.sandbox, job.workspace, job.writable, job.launcher):
        raise Invalid(
            f"Nothing was sent, because job {job.id} runs outside your sandbox. "
            "Start your own with shell and pty=true."
        )
    names = set(map(spell_key, op.keys))
    pressed = names.union(op.text)
    is_signal = not job.pty and bool(pressed) and pressed <= _CTRL_C
    if is_signal:
        answer = await steering.press_ctrl_c(turn.call, live, op.token)
        offset = answer.get("offset", size) if answer else None
    else:
        offset = await _type(turn.call, live, op, size)
    if offset is None:
        refusal = wire.Failure(Invalid.code, "Nothing was sent.", job.id)
        return Answer(await (await turn.reader(live)).result(), refusal)
    ends_a_line = "enter" in names or "\n" in op.text or "\r" in op.text
    interrupts = bool(names & {"ctrl-c", "ctrl-d"}) or "\x03" in op.text or "\x04" in op.text
    prompt = not is_signal and (interrupts or (ends_a_line and job.needs_input))
    output = is_signal or ends_a_line
    await await_reply(live, offset, op.reply_wait, prompt=prompt, output=output, typed=op.text)
    return Answer(await _reply(await turn.reader(live), offset, is_repeat=offset < size))


async def _type(call: Call, live: LiveJob, op: TypeInto, size: int) -> int | None:
    """The offset of the reply, or `None` if the job ended without this input."""

    async def type_once(text: str, keys: list[str]) -> int:
        raw, offsets = text.encode(), []
        for start in range(0, len(raw) or 1, wire.MAX_SEND):
            last = keys if start + wire.MAX_SEND >= len(raw) else []
            data, token = raw[start : start + wire.MAX_SEND], f"{op.token}/{start}"
            sent = await steering.send(call, wire.Send(job.id, data, last, token=token))
            offsets.append(sent.output_bytes)
        return offsets[0]

    if (job := live.job).done:
        try:  # It succeeds only if an earlier call with this token was obeyed.
            return await type_once(op.text, op.keys) if op.text or op.keys else None
        except Invalid:
            if job.state == "lost" and job.stdin:  # The error says that nobody knows.
                raise
            return None
    if not job.stdin:
        raise Invalid(
            f"Job {job.id} takes no input, and no key but ctrl-c. To type into a command, run it "
            "with pty=true."
        )
    if (text := await _with_tabs_protected(live, op.text, size)) is not None:
        return await type_once(text, op.keys)
    if (earlier := await type_once("", [])) < size:  # It is busy with this very input.
        return earlier
    raise Invalid(
        f"Nothing was typed: job {job.id} is busy, and its shell would later take the tabs for "
        "completion. Send this when it is back at its prompt.",
        job.id,
    )


async def _reply(reader: Reader, offset: int, *, is_repeat: bool) -> Report:
    job = reader.job
    if job.pty and not job.done and 0 < job.output_bytes - offset <= _LONGEST_REDRAW:
        # A menu rewrites only the lines that change, and those mean little by themselves. A line
        # editor that shows the cursor again has redrawn only its own prompt.
        reply = (await read_bytes(reader.live, offset, job.output_bytes - offset)).data
        if _MOVES_UP.search(reply) and _mode(reply, _CURSOR) is not True:
            screen = await reader.screen()
            rows = sum(len(line) // screen.columns + 1 for line in clean(reply).split("\n"))
            if rows <= screen.rows:
                return reader.as_screen(screen.text)
    if is_repeat and not (job.pty and (await reader.screen()).full_screen):
        return await reader.page(offset)  # The first result may never have reached the model.
    return await reader.new()


# A line editor would take each tab in a text for "complete this word".

_MODES_WINDOW = 256 << 10
_RECENT = 8 << 10
_OTHER_KEYS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]")
_PASTE, _FULL_SCREEN, _CURSOR = b"2004", b"1049", b"25"


async def _with_tabs_protected(live: LiveJob, text: str, size: int) -> str | None:
    """What to type for `text` to arrive, if anything will do. Tabs at its end stay keys."""
    body = text.rstrip("\t") if text.endswith("\t") else text.removesuffix("\n")
    if not live.job.pty or "\t" not in body or _OTHER_KEYS.search(text):
        return text
    written = await read_before(live, size, _MODES_WINDOW)
    if _mode(written, _FULL_SCREEN) or _mode(written, _CURSOR) is False:
        return text  # In an editor or a form, letters and tabs may be commands.
    takes_pastes, ending = _mode(written, _PASTE), text[len(body) :]
    if takes_pastes:
        return f"\x1b[200~{body}\x1b[201~{ending}"
    if live.job.needs_input and clean(written[-_RECENT:]).rpartition("\n")[2].strip():
        # Ctrl-V quotes the next key, in readline and in the terminal's own line mode.
        return body.replace("\t", "\x16\t") + ending
    return None if takes_pastes is False and not live.job.needs_input else text


def _mode(written: bytes, number: bytes) -> bool | None:
    """Whether the terminal mode was last turned on or off, or `None` if neither."""
    on, off = (written.rfind(b"\x1b[?" + number + switch) for switch in (b"h", b"l"))
    return None if on == off else on > off


# A prompt or the job's end always finishes a reply. Silence does too, but not after a command that
# was entered at a prompt, because a REPL may think for a long time before it answers.

_QUIET = 0.6
# For a key that changes nothing.
_NO_REPLY = 1.5
# For an animation or a stream of log lines, which never goes quiet.
_LONGEST_REPLY = 2.5
# How much of a reply is read while a prompt is expected. A program takes the screen as it starts.
_MOST_WATCHED = 256 << 10


async def await_reply(
    live: LiveJob, offset: int, wait: float, *, prompt: bool, output: bool = True, typed: str = ""
) -> None:
    """Wait until the reply that starts at `offset` is complete. The echo of `typed` is no reply.

    With `prompt`, expect one unless a program takes over the screen. With `output`, expect some.
    """
    now, deadline = asyncio.get_running_loop().time, Deadline(wait)
    quiet_at = math.inf if prompt or output else now() + _NO_REPLY
    reply, echo, latest = b"", b"".join(typed.encode().split()), None
    while not (live.job.done or live.job.needs_input or deadline.passed or now() >= quiet_at):
        changed = live.changed
        with suppress(OutputExpired):
            if latest is not None or len(reply) <= _MOST_WATCHED + 2 * len(echo):
                piece = await read_bytes(live, offset, _MOST_WATCHED)
                if latest is None:
                    reply += piece.data
                    is_echo = echo.startswith(b"".join(reply.split()))
                    has_begun = b"\x1b[?1049h" in reply if prompt else not is_echo
                    latest = now() + _LONGEST_REPLY if has_begun else None
                if latest is not None and piece.data:
                    quiet_at = min(now() + _QUIET, latest)
                live.watch("output", offset := piece.next_offset)
        await deadline.wait(changed, at_most=max(0, quiet_at - now()))


# The signs that a job with no terminal ended because it needed one.

_LAST_LINES = 3
_MENU_LINES = 40
_LONGEST_LINE = 300
# A prompt leaves the cursor after a space: `Name: `, `Remove it? `, `name: (app) `.
_OPEN_PROMPT = re.compile(r"\w.*[?:]( [(\[].*[)\]])? $|(?i:[(\[]y(es)?/no?[)\]])\W*$")
_COMPLAINT = re.compile(
    r"(?i)(n't|\b(not?|needs?|requires?|must be|without)) (\w+ ){0,4}(tty|terminal)\b"
    r"|\b(tty|terminal) (is )?(required|needed)|failed tty|/dev/tty\b|inappropriate ioctl"
    r"|EOF when reading a line|^EOFError$|raw mode is not supported|[(\[]y(es)?/no?[)\]]"
    r"|gpg failed to sign"
)


async def wanted_a_terminal(live: LiveJob, job: Job) -> bool:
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
            end = await read_before(live, job.output_bytes, _RECENT)
            gave_up_the_screen = not job.ok and b"\x1b[?1049l" in end
            return gave_up_the_screen or (asks and hides_cursor(end))
    return False
