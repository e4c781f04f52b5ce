"""Compares what a runner saved with the evidence in its box. It uses nothing of sva's.

conversation.py describes the evidence. While the box is frozen for the pause of step N, the
provider appends `paused N` to the same ledger, so the order of its lines needs no clock.
"""

import hashlib
import sqlite3
from collections import Counter
from contextlib import closing


def content(path):
    return path.read_bytes() if path.exists() else None


def read_ledger(work):
    lines = map(str.split, (content(work / "ledger") or b"").decode().splitlines())
    return [(word, *map(int, numbers)) for word, *numbers in lines]


def violations(steps, work, progress_file):
    """`work` is the box's directory."""
    with closing(sqlite3.connect(progress_file)) as progress:
        saved = {row[0]: row[1:] for row in progress.execute("SELECT * FROM results")}
    ledger = read_ledger(work)
    commands = {number for number, step in enumerate(steps) if step[0] in ("run", "start")}
    yield from _check_runs(commands, ledger)
    yield from _check_pauses(commands, ledger)
    codes = {line[1]: line[2] for line in ledger if line[0] == "ended"}
    for number, step in enumerate(steps):
        if number not in saved:
            yield f"step {number} has no saved result"
            continue
        code, data = saved[number]
        match step:
            case "run" | "collect" as how, detail:
                command = number if how == "run" else detail
                if code != codes.get(command):
                    yield f"step {number} has the wrong exit code"
                if data != content(work / f"printed/{command}"):
                    yield f"step {number} has the wrong output"
            case "get", path if data is None or data != content(work / path):
                yield f"step {number} fetched the wrong file"
            case "put", path, sent:
                if content(work / path) != sent:
                    yield f"step {number} left the wrong file"
                seen = content(work / f"printed/{number + 1}") or b""
                if not seen.startswith(hashlib.sha256(sent).hexdigest().encode()):
                    yield f"step {number + 1} read the wrong file"


def _check_runs(commands, ledger):
    for word in ("began", "ended"):
        times = Counter(line[1] for line in ledger if line[0] == word)
        for number in sorted(commands | times.keys()):
            if times[number] != int(number in commands):
                yield f"step {number} {word} {times[number]} times"


def _check_pauses(commands, ledger):
    """A task counts from when the runner started it, even if it has yet to write a line."""
    began, ended = set(), set()
    for word, number, *_ in ledger:
        if word == "paused":
            started = began | {each for each in commands if each < number}
            for task in sorted(started - ended):
                yield f"step {number} paused the box under step {task}"
        else:
            (began if word == "began" else ended).add(number)
