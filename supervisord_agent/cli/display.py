"""Jobs as people read them. Whatever a user or a job wrote is printed as plain text."""

import sys
from datetime import UTC, datetime

import click
import msgspec

from supervisord_agent_client import Job

from ..text import one_line
from .common import print_bytes, print_json, tell

_FIXED_COLUMNS_WIDTH = 48
_COLOURS = {"succeeded": "green", "running": "cyan", "queued": "yellow", "cancelled": "dim"}


def span(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.2f}s" if seconds < 10 else f"{seconds:.0f}s"
    minutes, hours = int(seconds // 60), int(seconds // 3600)
    if hours == 0:
        return f"{minutes}m{int(seconds % 60):02}s"
    return f"{hours}h{minutes % 60:02}m" if hours < 48 else f"{hours // 24}d"


def _since(moment: str) -> float:
    return max(0, (datetime.now(UTC) - datetime.fromisoformat(moment)).total_seconds())


def _took(job: Job) -> str:
    if job.state == "running" and job.started_at is not None:
        return span(_since(job.started_at))
    return "" if job.duration is None else span(job.duration)


def summary(job: Job) -> str:
    """One line on how the job stands, and what to do about it."""
    if not job.done:
        return (
            f"job {job.id} is still {job.state}. "
            f"Wait with `sva wait {job.id}`, or stop it with `sva cancel {job.id}`."
        )
    line = f"job {job.id} {job.state.replace('_', ' ')}"
    if job.exit_code is not None:
        line += f", exit code {job.exit_code}, after {_took(job)}"
    line += f". {job.reason}" if job.reason else "."
    if job.leftover_pids:
        pids = ", ".join(map(str, job.leftover_pids))
        line += f" It left processes running ({pids}); `sva cancel {job.id}` ends them."
    return line


def print_tail(job: Job) -> None:
    if job.tail:
        print_bytes(job.tail.removesuffix("\n").encode() + b"\n")


def print_fields(fields: dict[str, object]) -> None:
    width = max(map(len, fields))
    for name, value in fields.items():
        click.echo(f"{name:{width}}  {one_line(str(value))}")


def print_details(job: Job) -> None:
    fields = msgspec.structs.asdict(job) | {
        "labels": " ".join(f"{name}={value}" for name, value in job.labels.items()),
        "tail": None,
    }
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


def print_jobs(jobs: list[Job], as_json: bool, if_none: str) -> None:
    if as_json:
        print_json(jobs)
    elif jobs:
        _print_table(jobs)
    else:
        tell(if_none)


def _print_table(jobs: list[Job]) -> None:
    # Imported late: rich takes longer to load than most commands take to run.
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    on_terminal = sys.stdout.isatty()
    console = Console(width=None if on_terminal else 10_000)
    label_width = max(5, (console.width - _FIXED_COLUMNS_WIDTH) // 4)
    table = Table(
        *(Column(heading, no_wrap=True) for heading in ("ID", "STATE", "EXIT", "AGE", "TOOK")),
        *(Column(heading, no_wrap=True, max_width=label_width) for heading in ("OWNER", "NAME")),
        Column("COMMAND", no_wrap=True, ratio=1),
        box=None,
        pad_edge=False,
        expand=on_terminal,  # The command takes the width that is left, and ids stay whole.
    )
    for job in jobs:
        table.add_row(
            job.id,
            Text(job.state, style=_COLOURS.get(job.state, "red")),
            "-" if job.exit_code is None else str(job.exit_code),
            span(_since(job.created_at)),
            _took(job) or "-",
            Text(one_line(job.owner)),
            Text(one_line(job.name or "-")),
            Text(one_line(job.command[:200]) + "…" * (len(job.command) > 200)),
        )
    with console.capture() as captured:
        console.print(table)
    for line in captured.get().splitlines():
        click.echo(line.rstrip())
