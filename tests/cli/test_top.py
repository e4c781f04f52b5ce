"""`sva top`, on a real terminal."""

import os
import subprocess
import sys

from tests.harness import until

HOSTILE = r"printf '[red]a[/] [bold \e]0;TITLE\a\e[2J\e[8mb\n'"


def test_it_follows_jobs_and_pauses_cancels_restarts_and_filters_them(sva, gate, terminal):
    old = sva.run("echo all-done; exit 3")
    live = sva.start(f"echo first-words; {gate}; echo next-words; sleep 99", name="cache")
    terminal.run("top")
    terminal.shows("1 running", "failed 3", "all-done", "│ first-words", "MiB")
    gate.open()
    terminal.shows("│ next-words")

    hostile = sva.for_owner("[/]").run(f"{HOSTILE} # \x1b]0;TITLE\a", name="[/x]")
    terminal.shows(hostile.id)
    terminal.type("j")
    terminal.shows("│ [red]a[/] [bold b", "[/x] printf")
    terminal.type("c")
    terminal.shows(f"Cancel job {hostile.id} of [/]?")
    terminal.type("n")
    terminal.shows(without="Cancel job")
    assert b"\x1b]0;TITLE" not in terminal.received

    terminal.type("/cache\r")  # In one burst, and with keys that act on a job.
    terminal.shows("│ next-words", "q quit", without=old.id)
    assert sva.get(live.id).state == "running"
    terminal.type("p")
    terminal.shows("1 paused", "‖ paused", "p pause/resume")
    assert sva.get(live.id).paused
    terminal.type("p")
    terminal.shows("1 running", without="paused")
    terminal.type("r")
    terminal.shows(f"Restart job {live.id}")
    terminal.type("y")
    new = until(lambda: (job := sva.get("cache")).previous_id == live.id and job)
    terminal.shows(f"╭─ {new.id}")
    terminal.type("c")
    terminal.shows(f"Cancel job {new.id}")
    terminal.type("y")
    assert sva.wait(new.id).state == "cancelled"
    assert all("with `sva top`" in sva.get(job.id).reason for job in (live, new))
    terminal.shows(without="running")
    terminal.type("q")
    assert (terminal.exit_code(), terminal.restored) == (0, True)


def test_it_shows_a_failed_stage(sva, terminal):
    sva.run("false | cat", watch_pipelines=True, wait=None)
    terminal.run("top")
    terminal.shows("! succeeded", "`false` failed")


def test_it_says_what_it_lacks(box):
    assert "needs a terminal" in box.cli("top").stderr
    without = "import sys; sys.modules['textual'] = None; import supervisord_agent.__main__"
    result = subprocess.run([sys.executable, "-c", without, "top"], capture_output=True, text=True)
    assert (result.returncode, "supervisord-agent[top]" in result.stderr) == (125, True)
    assert not os.path.exists(box.home)
