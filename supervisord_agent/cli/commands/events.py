"""`sva events`, `sva inbox` and `sva ack`."""

import shlex
import subprocess
import tempfile
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import click
import msgspec

from supervisord_agent_client import Client, Event, State
from supervisord_agent_client.home import Home
from supervisord_agent_client.records import EventType
from supervisord_agent_client.text import one_line

from ..completion import ids_argument
from ..display import phrases, render
from ..display.printing import print_json, print_result, tell
from ..event_cursor import Cursor, default_path, open_cursor
from ..options import (
    Duration,
    check_exec,
    choices_option,
    named_owner,
    pairs_option,
    with_client_and_json,
)

COMMAND_FAILED = 3


class _Filter(NamedTuple):
    owner: str | None
    types: tuple[str, ...]
    states: tuple[str, ...]
    names: tuple[str, ...]
    labels: dict[str, str]

    def matches(self, event: Event) -> bool:
        job = event.job
        return (
            self.owner in (None, job.owner)
            and (not self.types or event.type in self.types)
            and (not self.states or job.state in self.states)
            and (not self.names or job.name in self.names)
            and self.labels.items() <= job.labels.items()
        )


@click.command()
@choices_option("--type", "types", EventType, "Only these")
@choices_option("--state", "states", State, "Only of jobs that are then")
@click.option(
    "--name", "names", metavar="NAME", multiple=True, help="Only of these jobs. Can be repeated."
)
@pairs_option("--label", "labels", "Only of jobs with this label. Can be repeated.")
@click.option("--exec", "command", metavar="CMD", help="Run this bash script for each event.")
@click.option(
    "--cursor",
    "cursor_path",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Remember the last event in this file, and go on from there next time. "
    "[default with --exec: a file for this CMD and these filters]",
)
@click.option("--since", type=int, metavar="SEQ", help="Start after this event, whatever is saved.")
@click.option("--no-follow", is_flag=True, help="Go through the log so far, and stop.")
@with_client_and_json
def events(
    client: Client,
    command: str | None,
    cursor_path: Path | None,
    since: int | None,
    no_follow: bool,
    as_json: bool,
    **filters: Any,
) -> int:
    """Print events in order, or run a command for each.

    It covers every owner's jobs, unless --owner names one, and starts with the next event.

    The command of --exec runs here, for one event at a time, and gets it on stdin as a line of
    JSON: {"seq", "type", "at", "job": {"id", "name", "state", "exit_code", "command", ...}}.
    Run the same line again, and it first catches up on the events that it missed. If the command
    fails, sva exits 3, and the next run begins with that event. To keep it going in the background,
    run it with `sva start --service --name NAME --restart always`.

    \b
      sva events --state failed --exec 'notify-send -- "$(jq -r .job.command) failed"'
      sva events --type job.finished --exec 'curl -fsS --json @- "$WEBHOOK_URL"'
    """
    wanted = _Filter(named_owner(), **filters)
    if command is not None:
        check_exec(command)
        cursor_path = cursor_path or _default_cursor(client, command, wanted)
    with open_cursor(cursor_path) if cursor_path else nullcontext() as cursor:
        store_id, since = _starting_point(client, cursor, since, no_follow)
        for event in client.events(since, store_id=store_id, follow=not no_follow):
            if matches := wanted.matches(event):
                if command and (code := _run(command, event, as_json)):
                    tell(
                        f"the command failed on event {event.seq}, with code {code}. Run this "
                        f"again to retry, or with --since {event.seq} to skip it. If you change "
                        f"the command, add --cursor {shlex.quote(str(cursor_path))}"
                    )
                    return COMMAND_FAILED
                if as_json or not command:
                    print_result(event, as_json, _line(event))
            if cursor:  # Save skipped events too, or clean-up could make the cursor too old.
                cursor.save(store_id, event.seq, sync=matches)
    return 0


def _default_cursor(client: Client, command: str, wanted: _Filter) -> Path:
    home = click.get_current_context().params["home"]
    if client.host:  # Then --home is a folder of that host.
        return default_path(Home(), command, *wanted, client.host, home)
    return default_path(Home(home), command, *wanted)


def _starting_point(
    client: Client, cursor: Cursor | None, since: int | None, no_follow: bool
) -> tuple[str, int]:
    status = client.status()
    if since is None and cursor:
        since = cursor.resume(status)
    if since is None:
        since = status.oldest_cursor if no_follow else status.seq
    if cursor and status.oldest_cursor <= since <= status.seq:  # The daemon refuses any other.
        cursor.save(status.store_id, since, sync=True)
    return status.store_id, since


def _run(command: str, event: Event, as_json: bool) -> int:
    # With a pipe, a command that does not read its input could end us with SIGPIPE.
    with tempfile.TemporaryFile() as stdin:
        stdin.write(msgspec.json.encode(event) + b"\n")
        stdin.seek(0)
        return subprocess.call(["bash", "-c", command], stdin=stdin, stdout=2 if as_json else None)


def _line(event: Event) -> str:
    job = event.job
    state = job.state if job.exit_code is None else f"{job.state} {job.exit_code}"
    line = f"{event.seq:>6}  {phrases.utc(event.at)}  {event.type:15}  {job.id}  {state:13}"
    return one_line(f"{line}  {job.owner}  {job.command[:200]}")


@click.command()
@click.option(
    "--wait",
    type=Duration(),
    default="0",
    is_flag=False,
    flag_value="forever",
    help="Wait for a result if there is none: this long, or without a limit.",
)
@click.option("--or-input", is_flag=True, help="Also list, and wait for, jobs that need input.")
@with_client_and_json
def inbox(client: Client, wait: float, or_input: bool, as_json: bool) -> None:
    """List your finished jobs that are not yet acknowledged.

    A result stays until `sva ack` takes it out. With --or-input, a job that waits at a prompt is
    listed until it gets its answer, from `sva send` or `sva attach`.
    """
    jobs = client.inbox(wait, or_input=or_input)
    render.print_jobs(jobs, as_json, if_none=f"the inbox of {client.owner!r} is empty.")


@click.command()
@ids_argument
@with_client_and_json
def ack(client: Client, ids: tuple[str, ...], as_json: bool) -> None:
    """Take results out of your inbox."""
    client.ack(ids)
    if as_json:
        print_json({"acknowledged": ids})
