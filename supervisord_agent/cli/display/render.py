"""Tables and job details for people. Whatever a user or a job wrote is printed as plain text."""

import sys
from collections.abc import Iterable, Mapping
from itertools import zip_longest

import click
import msgspec

from supervisord_agent_client import Job
from supervisord_agent_client.text import one_line

from . import phrases
from .printing import print_bytes, print_json, tell

Row = Mapping[str, object]

_FIXED_COLUMNS_WIDTH = 48
_LABEL_COLUMNS = ("HOST", "OWNER", "NAME")
_COLOURS = {
    "succeeded": "green",
    "running": "cyan",
    "queued": "yellow",
    "paused": "yellow",
    "cancelled": "dim",
    "skipped": "dim",
    "failed": "red",
    "timed_out": "red",
    "lost": "red",
}


def print_tail(job: Job) -> None:
    if job.tail:
        print_bytes(job.tail.removesuffix("\n").encode() + b"\n")


def print_fields(fields: dict[str, object]) -> None:
    """Print names and values in two columns. A list gets one line for each item."""
    width = max(map(len, fields))
    for name, value in fields.items():
        for label, line in zip_longest([name], value if isinstance(value, list) else [value]):
            click.echo(f"{label or '':{width}}  {one_line(str(line))}")


def print_details(job: Job) -> None:
    fields = msgspec.structs.asdict(job) | {
        "labels": " ".join(f"{name}={value}" for name, value in job.labels.items()),
        "ready_when": [f"{name} {value}" for name, value in job.ready_when.items()],
        "priority": job.priority or None,
        "retries": job.retries or None,
        "quick_exits": job.quick_exits or None,
        "artifacts": [
            f"{each['path']}  {phrases.size(each['size'])}  sha256 {each['sha256'] or '-'}"
            for each in job.artifacts
        ],
        "tail": None,
    }
    if usage := job.usage:
        processes = phrases.counted(usage.processes, "process", "es")
        fields["usage"] = f"{processes}, {phrases.load(usage)}"
        fields["cpu_seconds"] = round(usage.cpu_seconds, 2)
    print_fields(
        {
            name: value
            for name, value in fields.items()
            if value is not False and value not in (None, "", [])
        }
    )
    if job.tail:
        click.echo()
        print_tail(job)


def print_listing(
    value: object, as_json: bool, rows: Iterable[Row], if_none: str = "", notes: Iterable[str] = ()
) -> None:
    """Print `value` for `--json`. Otherwise print a table, or `if_none` if there are no rows."""
    if as_json:
        print_json(value)
    elif table := list(rows):
        _print_table(table, notes)
    else:
        tell(if_none)


def print_jobs(jobs: list[Job], as_json: bool, if_none: str) -> None:
    print_listing(jobs, as_json, map(job_row, jobs), if_none, map(phrases.note, jobs))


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
    }


def _print_table(rows: list[Row], notes: Iterable[str]) -> None:
    """The keys are the headings. A note goes under its row on a terminal, and else beside it."""
    # Imported late: rich takes longer to load than most commands take to run.
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    on_terminal = sys.stdout.isatty()
    console = Console(width=None if on_terminal else 10_000)
    labels = [heading for heading in _LABEL_COLUMNS if heading in rows[0]]
    label_width = max(5, (console.width - _FIXED_COLUMNS_WIDTH) // (len(labels) + 2))
    table = Table(
        *(
            Column(
                heading,
                no_wrap=True,
                max_width=label_width if heading in labels else None,
                ratio=1 if heading == "COMMAND" else None,
            )
            for heading in rows[0]
        ),
        box=None,
        pad_edge=False,
        # The command takes the width that is left, and ids stay whole.
        expand=on_terminal and "COMMAND" in rows[0],
    )
    for row in rows:
        table.add_row(
            *(
                Text(_cell(value), style=_COLOURS.get(str(value), "") if heading == "STATE" else "")
                for heading, value in row.items()
            )
        )
    with console.capture() as captured:
        console.print(table)
    for line, note in zip_longest(captured.get().splitlines(), ["", *notes]):
        click.echo(line.rstrip() + (f"  # {_cell(note)}" if note and not on_terminal else ""))
        if note and on_terminal:
            console.print(Text(f"  └ {_cell(note)}", "dim"), no_wrap=True, overflow="ellipsis")


def _cell(value: object) -> str:
    text = "-" if value is None else str(value)
    return one_line(text[:200]) + "…" * (len(text) > 200)
