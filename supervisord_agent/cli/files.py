"""Commands about the files that jobs leave."""

from pathlib import Path

import click

from supervisord_agent_client import Client, Invalid, NotFound
from supervisord_agent_client.text import one_line
from supervisord_agent_client.units import parse_size

from . import phrases
from .common import json_option, print_json, with_client
from .completion import id_argument, paths


@click.command()
@id_argument
@click.argument("path", required=False)
@click.option(
    "-o",
    "--to",
    metavar="DIR",
    shell_complete=paths,
    default=".",
    help="The folder to copy into or, for one PATH, the file to write. [default: here]",
)
@json_option
@with_client
def download(client: Client, id: str, path: str | None, to: str, as_json: bool) -> None:
    """Copy a finished job's result files.

    PATH is one file, as `sva show` lists it. Without it, all are copied, each in its own folders.
    """
    if path is not None:
        copies = [client.download(id, path, to)]
    else:
        job = client.get(id)
        if not job.artifacts:
            advice = "Name them with --artifacts." if job.done else "Wait for it to end."
            raise NotFound(f"Job {job.id} lists no result files. {advice}", job.id)
        sources = {_inside(Path(to), each["path"]): each["path"] for each in job.artifacts}
        if len(sources) < len(job.artifacts):
            raise Invalid("Two of the files would land on one path. Download each by its PATH.")
        copies = [client.download(job.id, source, target) for target, source in sources.items()]
    if as_json:
        print_json([str(copy) for copy in copies])
    else:
        click.echo("\n".join(one_line(str(copy)) for copy in copies))


def _inside(folder: Path, listed: str) -> Path:
    """A result file may come from anywhere, but its copy must not leave the folder."""
    parts = [part for part in listed.split("/") if part != ".."]
    return folder.expanduser().absolute().joinpath(*parts)


def _retention(ctx: click.Context, param: click.Parameter, given: str | None) -> float | None:
    from supervisord_agent import settings

    return None if given is None else settings.parse_retention(given, "--retention")


def _max_disk(ctx: click.Context, param: click.Parameter, given: str | None) -> int | None:
    if given is not None and given.strip().isdecimal() and int(given):
        raise click.BadParameter(f"{given} has no unit. Write it like 500M or 10GiB.")
    return None if given is None else parse_size(given, "--max-disk")


@click.command()
@click.option("-n", "--dry-run", is_flag=True, help="Say what would go, and remove nothing.")
@click.option(
    "--retention",
    metavar="DURATION",
    callback=_retention,
    help="Keep what ended within this long: 7d, 12h. [default: the setting]",
)
@click.option(
    "--max-disk",
    metavar="SIZE",
    callback=_max_disk,
    help="Keep at most this much. [default: the setting]",
)
@json_option
@with_client
def clean(
    client: Client, dry_run: bool, retention: float | None, max_disk: int | None, as_json: bool
) -> None:
    """Remove the files and events of old finished jobs.

    It covers every owner. Unread results go last, and keys are remembered.
    """
    cleaned = client.clean(dry_run, retention, max_disk)
    if as_json:
        print_json(cleaned)
        return
    if dry_run and cleaned.jobs:
        click.echo("\n".join(cleaned.jobs))
    jobs = phrases.counted(len(cleaned.jobs), "job")
    events = phrases.counted(cleaned.events, "event")
    verb = "Would remove" if dry_run else "Removed"
    click.echo(f"{verb} the files of {jobs} ({phrases.size(cleaned.bytes)}) and {events}.")
