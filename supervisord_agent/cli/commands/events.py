"""`sva events`, `sva inbox` and `sva ack`."""

import os
import re
import shlex
import subprocess
import tempfile
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import click
import msgspec

from supervisord_agent_client import Client, CursorInvalid, Event, State
from supervisord_agent_client.home import Home
from supervisord_agent_client.protocol.records import EventType

from ..completion import job_ids
from ..display import phrases, render
from ..display.printing import print_json, print_result, report, tell
from ..event_cursor import Cursor, open_cursor, open_default
from ..exit_codes import SVA_FAILED
from ..options import (
    DURATION,
    JobId,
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
    "[default with --exec: a file for this CMD and these filters, in this directory]",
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
    Run the same line in the same directory again, and it first catches up on the events that it
    missed. If clean-up has removed some of those, it handles the rest and exits 125. If the command
    fails, sva exits 3, and the next run begins with that event. To keep it going in the background,
    run it with `sva start --service --name NAME --restart always`.

    \b
      sva events --state failed --exec 'notify-send -- "$(jq -r .job.command) failed"'
      sva events --type job.finished --exec 'curl -fsS --json @- "$WEBHOOK_URL"'
    """
    wanted = _Filter(named_owner(), **filters)
    if command is not None:
        check_exec(command)
    with _cursor(client, cursor_path, command, wanted) as cursor:
        store_id, since, has_gap = _starting_point(client, cursor, since, no_follow, as_json)
        # After a gap, catch up and then exit. The code shows the loss, and the next run goes on.
        for event in client.events(since, store_id=store_id, follow=not (no_follow or has_gap)):
            if matches := wanted.matches(event):
                if command and cursor and (code := _run(command, event, as_json)):
                    tell(
                        f"the command failed on event {event.seq}, with code {code}. Run this "
                        f"again to retry, or with --since {event.seq} to skip it. If you change "
                        f"the command, add --cursor {shlex.quote(str(cursor.path))}"
                    )
                    return COMMAND_FAILED
                if as_json or not command:
                    print_result(event, as_json, _line(event))
            if cursor:  # Save skipped events too, or clean-up could make the cursor too old.
                cursor.save(store_id, event.seq, sync=matches)
    return SVA_FAILED if has_gap else 0


def _cursor(
    client: Client, path: Path | None, command: str | None, wanted: _Filter
) -> AbstractContextManager[Cursor | None]:
    if path:
        return open_cursor(path)
    if not command:
        return nullcontext()
    home = click.get_current_context().params["home"]
    hook: tuple[object, ...] = (command, *wanted)
    if client.host:  # Then --home is a folder of that host.
        home, hook = None, (*hook, client.host, home)
    variables = [os.environ.get(name) for name in re.findall(r"\$\{?(\w+)", command)]
    return open_default(Home(home), hook, (os.getcwd(), client.owner), variables)


def _starting_point(
    client: Client, cursor: Cursor | None, since: int | None, no_follow: bool, as_json: bool
) -> tuple[str, int, bool]:
    """The store, the `seq` to go on after, and whether events before that were missed."""
    status = client.status()
    oldest, has_gap = status.oldest_cursor, False
    if since is None and cursor:
        since = cursor.resume(status)
        if since is not None and since < oldest:
            missed = f"The events {since + 1} to {oldest} were cleaned away, and are missed."
            report(CursorInvalid(f"{missed} The next run goes on as usual."), as_json)
            since, has_gap = oldest, True
        elif since is None and not no_follow:
            tell(f"the cursor {cursor.path} is new, so this starts after event {status.seq}.")
    if since is None:
        since = oldest if no_follow else status.seq
    if cursor and oldest <= since <= status.seq:  # The daemon refuses any other.
        cursor.save(status.store_id, since, sync=True)
    return status.store_id, since, has_gap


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
    return f"{line}  {job.owner}  {job.command[:200]}"


@click.command()
@click.option(
    "--wait",
    type=DURATION,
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
@click.argument(
    "ids", type=JobId(), nargs=-1, required=True, metavar="ID...", shell_complete=job_ids
)
@with_client_and_json
def ack(client: Client, ids: tuple[str, ...], as_json: bool) -> None:
    """Take results out of your inbox."""
    client.ack(ids)
    if as_json:
        print_json({"acknowledged": ids})
