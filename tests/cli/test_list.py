"""`sva list`, and the other commands that show jobs."""

import json
import os
import pty


def test_list_and_events_show_every_owner_unless_one_is_named(box, sva):
    mine, theirs = sva.run("true"), sva.for_owner("theirs").run("false")
    assert [job["id"] for job in box.json("list")] == [theirs.id, mine.id]
    assert [job["id"] for job in box.json("list", "--owner", "default")] == [mine.id]
    assert [job["id"] for job in box.json("list", "--state", "failed")] == [theirs.id]
    lines = box.cli("events", "--json", "--no-follow", "--since", 1).stdout.splitlines()
    assert [json.loads(line)["seq"] for line in lines] == [2, 3, 4]
    assert box.cli("events", "--no-follow", "--owner", "theirs").stdout.count("\n") == 2


def test_what_users_wrote_stays_text_on_a_terminal(box, sva):
    command = "echo '[red]x[/]' $'\\e]0;title\\a' # \x1b[2J\nsecond line"
    job = sva.run(command, name="[bold]", labels={"k": "\x1b[2J"})
    for arguments in (["list"], ["show", job.id], ["events", "--no-follow"]):
        text = box.cli(*arguments).stdout
        assert "\x1b" not in text
        assert "[red]x[/]" in text
        assert r"\x1b[2J\nsecond line" in text


def test_a_table_fits_a_narrow_terminal_and_keeps_ids_whole(box, sva):
    job = sva.for_owner("owner" * 10).run(f"true {'long ' * 100}", name="name" * 10)
    screen, terminal = pty.openpty()
    narrow = os.environ | {"COLUMNS": "80", "NO_COLOR": "1", "TERM": "xterm"}
    assert box.popen("list", stdout=terminal, env=narrow).wait() == 0
    _, row = os.read(screen, 4096).decode().splitlines()
    os.close(screen), os.close(terminal)
    assert row.split()[:3] == [job.id, "succeeded", "0"]
    assert "true long" in row
    assert len(row) <= 80


def test_the_table_keeps_what_is_alive_and_says_when_it_leaves_jobs_out(box, sva):
    build = sva.start("exec sleep 99", name="build")
    waiting = sva.start("true", after=["build"])
    leaving = sva.run("sleep 99 &")
    oldest = sva.run("true")
    newest = [sva.start("true", after=["build"]).id for _ in range(100)][::-1]
    for each in newest:
        sva.cancel(each)
    table = box.cli("ls")
    rows = table.stdout.splitlines()[1:]
    assert [row.split()[0] for row in rows] == [*newest, leaving.id, waiting.id, build.id]
    assert "1 leftover process" in rows[-3]
    assert "waiting for the success of build" in rows[-2]
    assert "older finished jobs are left out" in table.stderr
    assert [job["id"] for job in box.json("list")] == newest
    limited = box.cli("ps", "--limit", 2)
    assert (limited.stdout.count("\n"), "left out" in limited.stderr) == (3, True)
    whole = box.cli("list", "--all")
    assert (oldest.id in whole.stdout, whole.stderr) == (True, "")
