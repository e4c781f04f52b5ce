"""Homes as each format version left them, kept as text in `homes/<version>/`.

After adding a migration, extend `make_history` with what it stores, and run

    python -m tests.compatibility.stored_homes

A home that a released version wrote is never made again: later builds must open it as it is.
"""

import json
import os
import re
import signal
import sqlite3
import sys
import tempfile
from contextlib import closing
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path

import msgspec

from supervisord_agent import store as store_package
from supervisord_agent.system.linux import become_subreaper
from supervisord_agent.system.processes import BOOT_ID
from tests.harness import Box, keeper_of, kill, printed, until

HOMES = Path(__file__).with_name("homes")
CURRENT_VERSION = len(list(Path(store_package.__file__).with_name("migrations").glob("*.sql")))

_HOME = "/the/home"
_EARLIER_BOOT = "00000000-0000-0000-0000-000000000000"
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}Z")
_RUN = re.compile(r"(.)\1{99,}", re.DOTALL)


def make_history(box):
    """Use the product, and return what a later build must report. Leaves no daemon running."""
    sva = box.serve(max_running=2, max_queued=50, max_output="64KiB", queues={"q": {"slots": 1}})
    other = sva.for_owner("other owner")

    def start(name, command, client=sva, **options):
        options = {"cwd": "/", "env": {"PATH": "/usr/bin:/bin"}, "umask": 0o022} | options
        job = client.start(command, name=name, key=f"key/{name}", **options)
        until(lambda: (now := client.get(job.id)).pid or now.state != "running")
        return client.get(job.id)

    sva.ack(sva.wait(start("acknowledged", "echo fine", labels={"turn": "3"}).id).id)
    sva.wait(start("failed", "echo out; echo err >&2; exit 3", stderr="separate").id)
    sva.wait(start("signalled", "kill -KILL $$").id)
    sva.wait(start("timed out", "sleep 99", timeout=0.2).id)
    sva.cancel(start("cancelled", "sleep 99").id)
    kill(keeper_of(start("lost", "sleep 99")))
    sva.wait("lost")
    sva.wait(start("dropped", r"head -c 300000 /dev/zero | tr '\0' x; echo end").id)
    other.wait(start("binary", ["printf", r"caf\303\251 \0\377"], other).id)
    sva.wait(start("skipped", "true", after="failed").id)
    sva.wait(start("retried", "echo again; exit 1", retries=1, retry_delay=0).id)
    sva.wait(start("with a result file", "echo x > $SVA_ARTIFACTS/file").id)
    sva.cancel(start("service", "sleep 99", service=True, pty=True).id)
    first = sva.wait(start("first run", "echo $WORD", extra_env={"WORD": "kept"}).id)
    sva.wait(start("after any", "true", after_any=[first.id, "failed"]).id)
    sva.set_queue("q", slots=2)
    sva.pause_queue("q")
    start("paused", "true", queue="q", priority=3)
    start("delayed", "true", delay="365d")
    sva.add_schedule("yearly", "@yearly", "true", "Europe/Berlin", cwd="/", env={})
    sva.pick_up("key/sealed", seal=True)

    unseen = start("ended unseen", "echo early; sleep 99")
    cut_off = start("cut off", "echo so far; sleep 99")
    printed(cut_off, "so far")
    printed(unseen, "early")
    sva.cancel(start("cancelled in the queue", "true").id)
    settings = {"env": {"WORD": "stored"}, "umask": 0o027, "timeout": 600, "cwd": "/usr"}
    queued = start("queued", "echo $WORD $PWD; umask; exit 5", **settings)
    queued_argv = start("queued argv", ["printf", "%s|", "a b", "$c"], other)
    dependant = start("dependant", "echo never", after=queued.id)

    jobs = sva.list(all_owners=True)
    expected = {
        "store_id": sva.status().store_id,
        "jobs": jobs,
        "events": list(islice(sva.events(since=0), sva.status().seq)),
        "output": {job.id: read_streams(sva, job) for job in jobs if job.done},
        "unread": {each.owner: [job.id for job in each.inbox()] for each in (sva, other)},
        "schedules": [[each.name, each.cron, each.timezone] for each in sva.schedules()],
        "sealed": ["key/sealed"],
        "settles_as": {
            unseen.id: {"state": "failed", "exit_code": 143, "signal": 15, "tail": "early\n"},
            cut_off.id: {"state": "lost", "exit_code": None, "tail": "so far\n"},
            queued.id: {"state": "failed", "exit_code": 5, "tail": "stored /usr\n0027\n"},
            dependant.id: {"state": "skipped", "exit_code": None},
            queued_argv.id: {"state": "succeeded", "tail": "a b|$c|"},
        },
    }
    box.stop_daemon()
    os.killpg(unseen.pid, signal.SIGTERM)
    until(lambda: not Path(unseen.dir, ".running").exists())
    return msgspec.to_builtins(expected)


def read_streams(sva, job):
    """For each stream, how many bytes were dropped, and those that were not."""
    streams = {}
    for stream in ("output", "stderr") if job.stderr == "separate" else ("output",):
        chunks = list(sva.follow(job.id, stream=stream, wait=0, attempt=1))
        streams[stream] = [sum(chunk.dropped for chunk in chunks), _pack(b"".join(chunks))]
    return streams


def store(box, folder):
    expected = make_history(box)
    paths = sorted(path for path in box.home.glob("jobs/**/*") if path.is_file())
    files = {str(path.relative_to(box.home)): _pack(path.read_bytes()) for path in paths}
    texts = {
        "config.toml": box.config.read_text(),
        "sva.sql": _dump(box.home / "sva.db"),
        "files.json": _json_by_line(files),
        "expected.json": _json_by_line(expected),
    }
    folder.mkdir(parents=True)
    for name, text in texts.items():
        text = text.replace(str(box.home), _HOME).replace(BOOT_ID, _EARLIER_BOOT)
        (folder / name).write_text(text)


def restore(folder, box):
    """Lay the home out as if the machine had lost power just now. Returns what to expect."""
    texts = {path.name: path.read_text() for path in folder.iterdir()}
    # Ages stay as they were, so that nothing has expired however old the stored home is.
    newest = max(_TIMESTAMP.findall(texts["files.json"]))
    age = datetime.now(UTC) - datetime.fromisoformat(newest)

    def renew(match):
        return f"{datetime.fromisoformat(match[0]) + age:%Y-%m-%dT%H:%M:%S.%fZ}"

    for name, text in texts.items():
        texts[name] = _TIMESTAMP.sub(renew, text).replace(_HOME, str(box.home))
    box.config.write_text(texts["config.toml"])
    for name, parts in json.loads(texts["files.json"]).items():
        (box.home / name).parent.mkdir(parents=True, exist_ok=True)
        (box.home / name).write_bytes(_unpack(parts))
    with box.database() as db:
        db.executescript(texts["sva.sql"])
    return json.loads(texts["expected.json"])


def _dump(database):
    def legible(blob):
        raw = bytes.fromhex(blob[1])
        if not re.fullmatch(rb"[\n -~]+", raw):
            return blob[0]
        return "CAST('{}' AS BLOB)".format(raw.decode().replace("'", "''"))

    with closing(sqlite3.connect(database)) as db:
        lines = [
            f"PRAGMA {name} = {db.execute(f'PRAGMA {name}').fetchone()[0]};"
            for name in ("page_size", "journal_mode", "user_version")
        ]
        lines += [re.sub(r"X'([0-9A-F]+)'", legible, line) for line in db.iterdump()]
    return "\n".join(lines) + "\n"


def _pack(raw):
    """Bytes as JSON: pieces of text, with `[character, count]` for each long run."""
    text, parts, position = raw.decode(errors="surrogateescape"), [], 0
    for run in _RUN.finditer(text):
        parts += [text[position : run.start()], [run[1], len(run[0])]]
        position = run.end()
    return [part for part in (*parts, text[position:]) if part]


def _unpack(parts):
    text = "".join(part if isinstance(part, str) else part[0] * part[1] for part in parts)
    return text.encode(errors="surrogateescape")


def _json_by_line(table):
    """One entry a line, and one line for each record in a list of them."""

    def entry(value):
        if isinstance(value, list) and value and isinstance(value[0], dict):
            return "[\n  " + ",\n  ".join(map(json.dumps, value)) + "\n ]"
        return json.dumps(value)

    return "{\n" + ",\n".join(f" {json.dumps(k)}: {entry(v)}" for k, v in table.items()) + "\n}\n"


def main():
    folder = HOMES / str(CURRENT_VERSION)
    if folder.exists():
        sys.exit(f"{folder} exists. Delete it first, but only if no release wrote that format.")
    become_subreaper()
    with tempfile.TemporaryDirectory() as root:
        box = Box(Path(root).resolve())
        for name in [name for name in os.environ if name.startswith("SVA_")]:
            del os.environ[name]
        os.environ.update(SVA_HOME=str(box.home), SVA_CONFIG=str(box.config))
        try:
            store(box, folder)
        finally:
            box.shut_down()
    print(f"Wrote {folder}.")


if __name__ == "__main__":
    main()
