"""What happens before and around a command."""

import json
import subprocess
import sys
from importlib.util import find_spec

import pytest

from tests.harness import SVA


def loaded_by(*arguments, **options):
    command = [sys.executable, "-X", "importtime", *SVA[1:], *arguments]
    report = subprocess.run(command, capture_output=True, text=True, check=True, **options).stderr
    return {line.rpartition("|")[2].strip() for line in report.splitlines()}


def test_run_loads_nothing_that_it_does_not_use(sva):
    loaded = loaded_by("run", "true")
    assert "supervisord_agent.cli.display.streaming" in loaded
    unused = {"asyncio", "rich", "textual", "mcp", "sqlite3", "subprocess", "psutil"}
    unused |= {"pathlib", "socket"}
    unused |= {"supervisord_agent.cli.display.render", "supervisord_agent.cli.tty"}
    assert all(map(find_spec, unused))  # A misspelt or renamed module is never loaded either.
    assert not loaded & unused


@pytest.mark.parametrize("harness", ["claude-code", "codex", "gemini", "opencode"])
@pytest.mark.parametrize("event", ["SessionStart", "Stop"])
def test_a_hook_with_nothing_to_say_loads_nothing_that_waits_or_speaks(sva, harness, event):
    sva.run("true")  # It is another owner's, and has been read.
    given = json.dumps({"hook_event_name": event, "session_id": "s"})
    loaded = loaded_by("hook", "--harness", harness, input=given)
    assert "supervisord_agent.harnesses.hook" in loaded
    unused = {"asyncio", "psutil", "supervisord_agent_client.tools", "supervisord_agent.settings"}
    assert all(map(find_spec, unused))
    assert not loaded & unused


def test_a_hook_starts_a_daemon_only_if_its_home_may_have_jobs(box):
    def hook():
        return box.cli("hook", "--owner", "me", input='{"hook_event_name": "SessionStart"}')

    assert (hook().returncode, box.listening()) == (0, False)
    job = box.json("start", "--owner", "me", "true")
    box.cli("shutdown")
    assert job["id"] in hook().stdout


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
