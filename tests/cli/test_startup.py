"""What happens before and around a command."""

import subprocess
import sys
from importlib.util import find_spec

import pytest

from tests.harness import SVA


def test_run_loads_nothing_that_it_does_not_use(sva):
    command = [sys.executable, "-X", "importtime", *SVA[1:], "run", "true"]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    loaded = {line.rpartition("|")[2].strip() for line in report.splitlines()}
    assert "supervisord_agent.cli.display.streaming" in loaded
    unused = {"asyncio", "rich", "textual", "mcp", "sqlite3", "subprocess", "psutil"}
    unused |= {"pathlib", "socket"}
    unused |= {"supervisord_agent.cli.display.render", "supervisord_agent.cli.tty"}
    assert all(map(find_spec, unused))  # A misspelt or renamed module is never loaded either.
    assert not loaded & unused


def test_help_loads_every_command_and_a_typo_gets_a_suggestion(box):
    listed = box.cli("--help").stdout
    assert "Steer jobs:\n  cancel" in listed
    assert "remote" not in listed
    assert box.cli("help", "queue", "pause").stdout.startswith("Usage: sva queue pause")
    assert "Did you mean 'list'?" in box.cli("lisst").stderr


@pytest.mark.parametrize("command", ["relay", "service install"])
def test_help_gives_a_default_once(box, command):
    words = box.cli(*command.split(), "--help").stdout.split()
    assert "] [default:" not in " ".join(words)


def test_closed_streams_read_as_dev_null(sva):
    closed = ["bash", "-c", '"$@" <&- >&-', "-", *SVA, "run", "-i", "cat; echo out; exit 3"]
    result = subprocess.run(closed, stderr=subprocess.PIPE, text=True)
    assert (result.returncode, result.stderr) == (3, "")
