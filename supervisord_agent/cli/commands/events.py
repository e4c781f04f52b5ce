"""`sva events`, and the cursor with which it misses none."""

import fcntl
import hashlib
import os
import re
import shlex
import subprocess
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import click
import msgspec

from supervisord_agent_client import Client, CursorInvalid, Event, Invalid, State, whole_file
from supervisord_agent_client.home import Home
from supervisord_agent_client.protocol.records import EventType

from ..display import phrases
from ..display.printing import given, print_result, report, tell
from ..exit_codes import SVA_FAILED
from ..options import WithClient, check_exec, choices_option, pairs_option, repeated_option

COMMAND_FAILED = 3

_CURSOR_LINE = re.compile(rb"([0-9a-f]{16}) +(\d+)\s*")


class Cursor:
    """A file that remembers the last event that was handled. It stays locked until we exit.

    It holds one short line, `STORE_ID SEQ`, which is overwritten in place by a single write. So a
    crash leaves the old line or the new one, and the lock stays on the same file.
    """

    def __init__(self, path: Path, if_new: bytes = b"") -> None:
        self.path = path
        try:
            self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Invalid(
                f"Another `sva events` is using the cursor {path}, and each event would be "
                "handled twice. Stop that one, or give this one its own --cursor."
            ) from None
        except OSError as error:
            raise Invalid(f"Cannot use the cursor {path}: {error.strerror}. Check it.") from None
        # If a power cut lost the file, its events would be skipped.
        whole_file.sync_folder(path.resolve().parent)
        content = os.pread(self._descriptor, 256, 0) or if_new
        self.saved = _CURSOR_LINE.fullmatch(content)
        if content and not self.saved:
            raise Invalid(f"{path} is not a cursor, so it was left alone. Give a new file.")

    def save(self, store_id: str, seq: int, *, sync: bool) -> None:
        os.pwrite(self._descriptor, f"{store_id} {seq:<20}\n".encode(), 0)
        if sync:
            os.fsync(self._descriptor)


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


@click.command(cls=WithClient)
@choices_option("--type", "types", EventType, "Only these")
@choices_option("--state", "states", State, "Only of jobs that are then")
@repeated_option("--name", "names", "Only of these jobs.")
@pairs_option("--label", "labels", "Only of jobs with this label.")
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
def events(
    client: Client,
    command: str | None,
    cursor_path: Path | None,
    since: int | None,
    no_follow: bool,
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
    wanted = _Filter(given.owner or None, **filters)
    if command is not None:
        check_exec(command)
    cursor = Cursor(cursor_path) if cursor_path else _default_cursor(client, command, wanted)
    store_id, since, has_gap = _starting_point(client, cursor, since, no_follow)
    # After a gap, catch up and then exit. The code shows the loss, and the next run goes on.
    for event in client.events(since, store_id=store_id, follow=not (no_follow or has_gap)):
        if matches := wanted.matches(event):
            if command and cursor and (code := _run(command, event)):
                tell(
                    f"the command failed on event {event.seq}, with code {code}. Run this again "
                    f"to retry, or with --since {event.seq} to skip it. If you change the "
                    f"command, add --cursor {shlex.quote(str(cursor.path))}"
                )
                return COMMAND_FAILED
            if given.json or not command:
                print_result(event, _line(event))
        if cursor:  # Save skipped events too, or clean-up could make the cursor too old.
            cursor.save(store_id, event.seq, sync=matches)
    return SVA_FAILED if has_gap else 0


def _default_cursor(client: Client, command: str | None, wanted: _Filter) -> Cursor | None:
    """The same command, filters, directory and variables always give the same file.

    If only a variable has changed, such as a token that was mended, the new file starts from the
    last one, so that no event is skipped. Otherwise it starts from any file that an older sva kept
    for this command in all directories.
    """
    if command is None:
        return None
    home = Home(None if client.host else given.home)  # With a host, --home is a folder there.
    home.create()
    folder = home.path / "cursors"
    folder.mkdir(exist_ok=True)
    hook = (command, *wanted, client.host, given.home) if client.host else (command, *wanted)
    shared = folder / _digest(hook)
    stem = f"{shared.name}-{_digest((os.getcwd(), client.owner))}"
    files = [*sorted(folder.glob(f"{stem}-*"), key=os.path.getmtime, reverse=True), shared]
    earlier = next(filter(None, (file.read_bytes() for file in files if file.exists())), b"")
    variables = [os.environ.get(name) for name in re.findall(r"\$\{?(\w+)", command)]
    return Cursor(folder / f"{stem}-{_digest(variables)}", earlier)


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]


def _starting_point(
    client: Client, cursor: Cursor | None, since: int | None, no_follow: bool
) -> tuple[str, int, bool]:
    """The store, the `seq` to go on after, and whether events before that were missed."""
    status = client.status()
    oldest, has_gap = status.oldest_cursor, False
    if since is None and cursor and cursor.saved:
        store_id, since = cursor.saved[1].decode(), int(cursor.saved[2])
        if store_id != status.store_id or since > status.seq:
            raise CursorInvalid(
                f"The cursor {cursor.path} is from another database, or the disk was rolled back. "
                f"Run this once with --since {status.seq} to go on from now, or with "
                f"--since {oldest} to get all stored events."
            )
        if since < oldest:
            missed = f"The events {since + 1} to {oldest} were cleaned away, and are missed."
            report(CursorInvalid(f"{missed} The next run goes on as usual."))
            since, has_gap = oldest, True
    elif since is None:
        since = oldest if no_follow else status.seq
        if cursor and not no_follow:
            tell(f"the cursor {cursor.path} is new, so this starts after event {since}.")
    if cursor and oldest <= since <= status.seq:  # The daemon refuses any other.
        cursor.save(status.store_id, since, sync=True)
    return status.store_id, since, has_gap


def _run(command: str, event: Event) -> int:
    # With a pipe, a command that does not read its input could end us with SIGPIPE.
    with tempfile.TemporaryFile() as stdin:
        stdin.write(msgspec.json.encode(event) + b"\n")
        stdin.seek(0)
        stdout = 2 if given.json else None
        return subprocess.call(["bash", "-c", command], stdin=stdin, stdout=stdout)


def _line(event: Event) -> str:
    job = event.job
    state = job.state if job.exit_code is None else f"{job.state} {job.exit_code}"
    line = f"{event.seq:>6}  {phrases.utc(event.at)}  {event.type:15}  {job.id}  {state:13}"
    note = f"  # {stage}" if (stage := phrases.broken_stage(job)) else ""
    return f"{line}  {job.owner}  {job.command[:200]}{note}"
