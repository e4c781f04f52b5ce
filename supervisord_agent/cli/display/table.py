"""Rows in aligned columns. Not rich's table, which takes longer than the rest of `sva list`."""

import os
import sys
from collections.abc import Iterable, Mapping
from itertools import zip_longest

import click

from supervisord_agent_client.text import one_line

Row = Mapping[str, object]

_GAP = "  "
_PIPE_WIDTH = 10_000
_FIXED_COLUMNS_WIDTH = 48
_LABEL_COLUMNS = ("HOST", "OWNER", "NAME")
_COLOURS = {
    "succeeded": "green",
    "running": "cyan",
    "queued": "yellow",
    "paused": "yellow",
    "failed": "red",
    "timed_out": "red",
    "lost": "red",
}
_DIM_STATES = ("cancelled", "skipped")


def print_table(rows: list[Row], notes: Iterable[str]) -> None:
    """The keys are the headings. A note goes under its row on a terminal, and else beside it."""
    on_terminal = sys.stdout.isatty()
    width = _terminal_width() if on_terminal else _PIPE_WIDTH
    headings = {heading: heading for heading in rows[0]}
    cells = [{heading: _cell(value) for heading, value in row.items()} for row in rows]
    widths = _column_widths([headings, *cells], width)
    lines = [click.style(_line(headings, widths), bold=True)]
    for row, note in zip_longest(cells, notes):
        lines.append(_line(row, widths))
        if note and on_terminal:
            lines.append(click.style(_fit(f"  └ {_cell(note)}", width).rstrip(), dim=True))
        elif note:
            lines[-1] += f"  # {_cell(note)}"
    is_dumb = os.environ.get("TERM") in ("dumb", "unknown")
    click.echo("\n".join(lines), color=on_terminal and not is_dumb)


def _terminal_width() -> int:
    import shutil  # Imported late, because it loads three compressors.

    return shutil.get_terminal_size().columns


def _column_widths(rows: list[dict[str, str]], width: int) -> dict[str, int]:
    """To fit `width`, shrink the command first, and then the widest column. Ids stay whole."""
    widths = {heading: max(_width(row[heading]) for row in rows) for heading in rows[0]}
    labels = widths.keys() & _LABEL_COLUMNS
    label_width = max(5, (width - _FIXED_COLUMNS_WIDTH) // (len(labels) + 2))
    widths |= {label: min(widths[label], label_width) for label in labels}
    for _ in range(sum(widths.values()) + len(_GAP) * (len(widths) - 1) - width):
        widest = max((heading for heading in widths if heading != "ID"), key=widths.__getitem__)
        heading = "COMMAND" if widths.get("COMMAND", 0) > 1 else widest
        widths[heading] = max(1, widths[heading] - 1)
    return widths


def _line(row: dict[str, str], widths: dict[str, int]) -> str:
    cells = {heading: _fit(text, widths[heading]) for heading, text in row.items()}
    if (state := row.get("STATE", "")) in _DIM_STATES:
        cells["STATE"] = click.style(cells["STATE"], dim=True)
    elif state in _COLOURS and not os.environ.get("NO_COLOR"):
        cells["STATE"] = click.style(cells["STATE"], fg=_COLOURS[state])
    return _GAP.join(cells.values()).rstrip()


def _cell(value: object) -> str:
    text = "-" if value is None else str(value)
    return one_line(text if len(text) <= 200 else f"{text[:200]}…")


def _fit(text: str, width: int) -> str:
    if (spare := width - _width(text)) >= 0:
        return text + " " * spare
    if text.isascii():
        return text[: width - 1] + "…"
    from rich.cells import set_cell_size

    return set_cell_size(text, width - 1) + "…"


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len  # Imported late, because few tables need it.

    return cell_len(text)
