"""A job's terminal as a person sees it: its screen, and its keys. Reading it blocks.

The daemon leaves whatever renders a screen to `renderer.py`.
"""

import re
import string
from contextlib import suppress
from functools import lru_cache

from supervisord_agent.files.job_folder import DEFAULT_TERMINAL_SIZE, JobFolder
from supervisord_agent_client import Invalid, Job, Screen, text

from .emulator import Terminal
from .masking import Mask
from .read import Block, Log, Tail, read_tail, within_tail

_WINDOW = 512 << 10
# Output whose last bytes never position the cursor is plain printing, not a drawn screen.
_RECENT = 4 << 10
# A menu redraws only its options, so its question can be many keys back.
_MENU_WINDOW = 16 << 10

_ALTERNATE = re.compile(rb"\x1b\[\?(?:1049|1047|47)([hl])")
_PLACES_CURSOR = re.compile(rb"\x1b\[(?:\d*;\d*)?H")
_CLEARS = re.compile(rb"\x1b\[H\x1b\[2?J|\x1b\[\?1049h")
_MENU_LINES = 40

_CURSOR_KEYS = {"up": "A", "down": "B", "right": "C", "left": "D", "home": "H", "end": "F"}
_KEYS = {
    "enter": "\r",
    "tab": "\t",
    "space": " ",
    "esc": "\x1b",
    "escape": "\x1b",
    "backspace": "\x7f",
    "delete": "\x1b[3~",
    "pageup": "\x1b[5~",
    "pagedown": "\x1b[6~",
    **{f"ctrl-{key}": chr(ord(key.upper()) ^ 64) for key in string.ascii_lowercase + "@[\\]^_"},
}
_PIPE_KEYS = {"enter": "\n", "tab": "\t", "space": " "}


def spell_key(name: str) -> str:
    """`^C`, `C-c` and `Control+C` all become `ctrl-c`."""
    return re.sub(r"^(\^|c-|ctrl\+|control[-+])", "ctrl-", name.strip().lower())


def encode_keys(names: list[str], job: Job, folder: JobFolder) -> bytes:
    keys = _PIPE_KEYS
    if job.pty:
        written = b""
        with suppress(FileNotFoundError):
            written = Log(folder).last_bytes(_WINDOW).data
        # A program chooses which of two codes the cursor keys send.
        prefix = "\x1bO" if written.rfind(b"\x1b[?1h") > written.rfind(b"\x1b[?1l") else "\x1b["
        keys = _KEYS | {name: prefix + letter for name, letter in _CURSOR_KEYS.items()}
    codes = []
    for name in names:
        if (spelled := spell_key(name)) in keys:
            codes.append(keys[spelled])
        elif spelled in _KEYS or spelled in _CURSOR_KEYS:
            raise Invalid(
                f"Job {job.id} has a pipe, not a terminal, so it has no key {name!r}. "
                "Send a signal or end of file, or start it with pty."
            )
        else:
            known = ", ".join(key for key in (*_KEYS, *_CURSOR_KEYS) if "ctrl" not in key)
            raise Invalid(f"Unknown key {name!r}. The keys are {known}, and ctrl-a to ctrl-z.")
    return "".join(codes).encode()


def has_drawn(folder: JobFolder) -> bool:
    """Whether the job has drawn on its terminal. If not, the plain tail is right."""
    return _is_drawn(Log(folder).last_bytes(_WINDOW).data)


def terminal_tail(folder: JobFolder, mask: Mask) -> Tail:
    shown = visible_tail(folder, mask)
    if shown is None:
        return read_tail(folder, mask)
    return within_tail(folder, shown, "earlier output cut")


def visible_tail(folder: JobFolder, mask: Mask) -> str | None:
    """The tail of a job that has drawn on its terminal, or `None` if the plain tail is right."""
    end = Log(folder, mask).last_bytes(_WINDOW)
    if _is_drawn(visible := _still_visible(end.data)):
        return _render(end).text
    return end.log.mask.clean(visible) if visible != end.data else None


def read_screen(folder: JobFolder, mask: Mask) -> Screen:
    with suppress(FileNotFoundError):
        return _render(Log(folder, mask).last_bytes(_WINDOW))
    return Screen("\n", False, *DEFAULT_TERMINAL_SIZE)


def read_prompt(job: Job, folder: JobFolder, shown: str | None, mask: Mask) -> str:
    """A menu's question, or else the last line that has any text, of `shown` or of the output."""
    with suppress(OSError):
        is_menu = False
        if shown is None:
            streams = ("stderr", "output") if job.stderr == "separate" else ("output",)
            ends = [Log(folder, mask, stream).last_bytes(_RECENT).text() for stream in streams]
            # A prompt leaves its line open.
            shown = next((end for end in ends if end and not end.endswith("\n")), ends[-1])
            menu = Log(folder, mask).last_bytes(_MENU_WINDOW)
            if is_menu := text.hides_cursor(menu.data):
                shown = menu.text()
        lines = [line[-500:] for line in reversed(shown.split("\n")) if line.strip()]
        questions = filter(text.MENU_QUESTION.search, lines[:_MENU_LINES] if is_menu else ())
        return next(questions, lines[0] if lines else "")
    return ""


def _still_visible(written: bytes) -> bytes:
    """Remove what programs drew on the alternate screen and took away when they left it."""
    kept, position, entered = [], 0, None
    for switch in _ALTERNATE.finditer(written):
        if switch[1] == b"l":
            kept.append(written[position : switch.start() if entered is None else entered])
            position, entered = switch.end(), None
        elif entered is None:
            entered = switch.start()
    return b"".join([*kept, written[position:]])


def _is_drawn(written: bytes) -> bool:
    return bool(_ALTERNATE.search(written) or _PLACES_CURSOR.search(written[-_RECENT:]))


@lru_cache(maxsize=16)
def _kept(path: str, mask: Mask, rows: int, columns: int) -> Terminal:
    """One for each job and mask. It needs no lock, because a job has one rendering at a time."""
    return Terminal(rows, columns)


def _render(last: Block) -> Screen:
    folder, mask, written = last.log.folder, last.log.mask, _still_visible(last.data)
    rows, columns = folder.read_terminal() or DEFAULT_TERMINAL_SIZE
    drawn = _is_drawn(written)
    start = max((clear.start() for clear in _CLEARS.finditer(written)), default=0)
    if not drawn:  # Only as much as can still be in sight.
        start = max(start, len(written) - 8 * rows * columns)
    terminal = _kept(folder.path, mask, rows, columns) if drawn else Terminal(rows, columns)
    shown = terminal.show(written[start:], last.end)

    def masked(wrapped: re.Match[str]) -> str:
        """A program that wraps a line by itself breaks a secret up with cursor moves."""
        line = wrapped[0].replace("\n", "")
        return wrapped[0] if (hidden := mask.text(line)) == line else hidden

    return Screen(re.sub(rf"(.{{{columns}}}\n)*.+", masked, shown), drawn, rows, columns)
