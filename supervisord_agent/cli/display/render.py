"""Tables and job details for people. Whatever a user or a job wrote is printed as plain text.

We draw the table ourselves, because rich would take longer than the rest of `sva list`.
"""

import os
import shutil
import sys
from collections.abc import Iterable, Mapping
from itertools import zip_longest

import click
import msgspec
from rich.cells import cell_len, set_cell_size

from supervisord_agent_client import Job
from supervisord_agent_client.text import one_line

from . import phrases
from .printing import given, print_result

Row = Mapping[str, object]
"""Cells by their headings. `NOTE` is a remark on the row, and gets no column."""

_SHOWN_WHEN_ZERO = ("exit_code", "duration", "cpu_seconds", "output_bytes")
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


def field_lines(fields: Mapping[str, object]) -> list[str]:
    """Names and values in two columns. A list gets one line for each item."""
    width = max(map(len, fields))
    return [
        f"{label or '':{width}}  {line}"
        for name, value in fields.items()
        for label, line in zip_longest([name], value if isinstance(value, list) else [value])
    ]


def details(job: Job) -> list[str]:
    """A line for each field of the job that is not empty. A new field shows up by itself."""
    fields = msgspec.structs.asdict(job) | {
        "labels": " ".join(f"{name}={value}" for name, value in job.labels.items()),
        "ready_when": [f"{name} {value}" for name, value in job.ready_when.items()],
        "artifacts": [
            f"{each['path']}  {phrases.size(each['size'])}  sha256 {each['sha256'] or '-'}"
            for each in job.artifacts
        ],
        "leftovers": [
            f"{each.pid}{' (detached)' if each.detached else ''}  {each.command}"
            for each in job.leftovers or ()
        ],
        "failed_stages": [
            f"stage {each.position}  exit code {each.exit_code}  {each.program or '-'}"
            for each in job.failed_stages
        ],
        "tail": None,
    }
    if usage := job.usage:
        processes = phrases.counted(usage.processes, "process", "es")
        fields["usage"] = f"{processes}, {phrases.load(usage)}"
        fields["cpu_seconds"] = round(usage.cpu_seconds, 2)
    return field_lines(
        {
            name: value
            for name, value in fields.items()
            if value or (value == 0 and name in _SHOWN_WHEN_ZERO)
        }
    )


def print_listing(value: object, rows: Iterable[Row], if_none: str = "") -> None:
    """Print `value` for `--json`. Otherwise print a table, or `if_none` if there are no rows."""
    if not given.json and (table := list(rows)):
        print_table(table)
    else:
        print_result(value, note=if_none)


def job_row(job: Job) -> dict[str, object]:
    return {
        "ID": job.id,
        "STATE": phrases.state(job),
        "EXIT": job.exit_code,
        "AGE": phrases.since(job.created_at),
        "TOOK": phrases.took(job) or None,
        "OWNER": job.owner,
        "NAME": job.name,
        "COMMAND": job.command,
        "NOTE": phrases.note(job),
    }


def print_table(rows: list[Row]) -> None:
    """A note goes under its row on a terminal, and else beside it."""
    on_terminal = sys.stdout.isatty()
    width = shutil.get_terminal_size().columns if on_terminal else _PIPE_WIDTH
    headings = {heading: heading for heading in rows[0] if heading != "NOTE"}
    cells = [{heading: _cell(row[heading]) for heading in headings} for row in rows]
    widths = _column_widths([headings, *cells], width)
    lines = [click.style(_line(headings, widths), bold=True)]
    for row, note in zip(cells, (each.get("NOTE") for each in rows), strict=True):
        lines.append(_line(row, widths))
        if note and on_terminal:
            lines.append(click.style(_fit(f"  └ {_cell(note)}", width).rstrip(), dim=True))
        elif note:
            lines[-1] += f"  # {_cell(note)}"
    is_dumb = os.environ.get("TERM") in ("dumb", "unknown")
    click.echo("\n".join(lines), color=on_terminal and not is_dumb)


def _column_widths(rows: list[dict[str, str]], width: int) -> dict[str, int]:
    """To fit `width`, shrink the command first, and then the widest column. Ids stay whole."""
    widths = {heading: max(cell_len(row[heading]) for row in rows) for heading in rows[0]}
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
    spare = width - cell_len(text)
    return text + " " * spare if spare >= 0 else set_cell_size(text, width - 1) + "…"
