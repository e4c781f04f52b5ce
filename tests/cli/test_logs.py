"""`sva logs`."""

import os
import re
import signal
import tracemalloc

import pytest

from supervisord_agent.cli.display.logs import Part, read_log
from supervisord_agent.cli.display.streaming import Gaps
from tests.harness import pause, printed


def test_logs_prints_raw_bytes_and_can_tail_grep_and_follow(box, sva, gate):
    job = sva.run(r"printf '\377\e[1m\n'; seq 100000")
    assert box.cli("logs", job.id, text=False).stdout.startswith(b"\xff\x1b[1m\n1\n2\n")
    for count in (0, 1, 30_000):
        expected = "".join(f"{n}\n" for n in range(100_001 - count, 100_001))
        assert box.cli("logs", "--tail", count, job.id).stdout == expected
    assert box.cli("logs", "--grep", "^9999[89]$", job.id).stdout == "99998\n99999\n"
    live = sva.start(f"printf 'a\\nb'; {gate}; echo c")
    printed(live, "b")
    assert box.cli("logs", "--tail", 5, live.id).stdout == "a\nb"
    following = box.popen("logs", "-f", "--tail", 1, live.id)
    assert following.stdout.read(1) == "b"
    gate.open()
    assert following.stdout.read() == "c\n"


def test_logs_says_where_bytes_were_dropped(box):
    job = box.serve(max_output="64KiB").run("seq 100000")
    result = box.cli("logs", job.id)
    assert "dropped here" in result.stderr
    assert (result.stdout[:4], result.stdout[-7:]) == ("1\n2\n", "100000\n")
    assert "\0" not in result.stdout


def test_following_a_service_goes_through_restarts_and_ends_when_it_is_stopped(box, sva):
    first = sva.start("echo $SVA_JOB_ID; exec sleep 99", service=True, name="web")
    following = box.popen("logs", "-f", "web")
    assert following.stdout.readline() == f"{first.id}\n"
    sva.for_owner("other").start("echo theirs; exec sleep 99", service=True, name="web")
    for _ in range(2):
        newer = sva.restart("web")
        assert following.stdout.readline() == f"{newer.id}\n"
    sva.cancel("web")
    rest, notes = following.communicate(timeout=30)
    assert (following.returncode, rest) == (0, "")
    assert f"web goes on as job {newer.id}" in notes


def test_several_jobs_get_a_prefix_on_each_line_and_grep_sees_through_colours(box, sva, gate):
    sva.run(r"printf '\e[31mERR\e[0mOR one\nfine\nno end'", name="tests")
    unnamed = sva.run(r"printf '1%%\rERROR two\r\n'")
    assert box.cli("logs", "--all", text=False).stdout.decode() == (
        "tests      | \x1b[31mERR\x1b[0mOR one\ntests      | fine\ntests      | no end\n"
        f"{unnamed.id} | 1%\r{unnamed.id} | ERROR two\r\n"
    )
    found = box.cli("logs", "--grep", "^ERROR", "--all").stdout
    assert ("OR one" in found, "ERROR two" in found, "fine" in found) == (True, True, False)

    sva.start(f"printf 'first\\nha'; {gate}; echo lf", name="one")
    sva.start("echo second", name="two", after=["one"])
    following = box.popen("logs", "-f", "--queue", "default")
    assert following.stdout.readline() == "one | first\n"
    gate.open()
    assert sorted(following.stdout) == ["one | half\n", "two | second\n"]
    assert following.wait(30) == 0


def follow_along(box, *filters, **options):
    following = box.popen("logs", "-f", "--all", *filters, **options)
    assert "until Ctrl-C" in following.stderr.readline()
    return following


def lines_until(following, last):
    """Without the padding, which grows with the longest name so far."""
    lines = []
    while not lines or lines[-1] != last:
        lines.append(" ".join(following.stdout.readline().split()))
        assert lines[-1], lines
    return lines


def test_all_shows_each_later_command_above_its_output_and_marks_nothing_as_read(box, sva):
    sva.run("echo history")
    following, agent = follow_along(box), sva.for_owner("chat-1")
    expected = []
    for number in range(20):
        job = agent.wait(agent.start(f"echo {number}").id)
        expected += [f"{job.id} $ echo {number} # chat-1", f"{job.id} | {number}"]
    assert lines_until(following, expected[-1]) == expected
    following.send_signal(signal.SIGINT)
    assert following.wait(30) == 130
    assert len(agent.inbox()) == 20


def test_all_misses_and_repeats_nothing_while_it_sleeps_through_a_daemon_restart(box, sva, gate):
    sva.start(f"seq 1000; {gate}; echo end", name="long")
    printed(sva.get("long"), "1000")
    following = follow_along(box)
    assert lines_until(following, "long | 1000")[1:] == [f"long | {n}" for n in range(991, 1001)]
    pause(following.pid)
    sva.run("seq 11", name="a")
    box.restart_daemon()
    sva.run("false", name="a")
    following.send_signal(signal.SIGCONT)
    expected = ["a $ seq 11", *(f"a | {n}" for n in range(1, 12)), "a $ false"]
    assert lines_until(following, "a $ false") == expected
    gate.open()
    assert lines_until(following, "long | end") == ["long | end"]


@pytest.mark.parametrize(
    ("filters", "options"),
    [
        (["--label", "a=1"], {"labels": {"a": "1", "b": "2"}}),
        (["--name", "it"], {}),
        (["--queue", "slow"], {"queue": "slow"}),
        (["--state", "failed"], {}),
        (["--owner", "default"], {}),
    ],
)
def test_filters_narrow_the_later_jobs_too(box, sva, filters, options):
    sva.set_queue("slow", 1)
    following = follow_along(box, *filters)
    sva.for_owner("other").run("echo no", labels={"a": "2"})
    sva.run("echo yes; false", name="it", **options)
    assert lines_until(following, "it | yes") == ["it $ echo yes; false", "it | yes"]


def test_without_all_a_batch_picks_up_its_later_jobs_and_ends_with_only_output_on_stdout(
    box, sva, gate
):
    batch = {"labels": {"batch": "7"}}
    sva.start(f"echo 1; {gate}", name="a", **batch)
    following = box.popen("logs", "-f", "--label", "batch=7")
    assert following.stdout.readline() == "a | 1\n"
    sva.start("echo 2", name="b", after="a", **batch)
    gate.open()
    assert (following.stdout.read(), following.wait(30)) == ("b | 2\n", 0)
    assert "b $ echo 2\n" in following.stderr.read()


def test_a_later_job_with_the_name_of_a_running_one_goes_by_its_id(box, sva, gate):
    following = follow_along(box)
    sva.start(f"echo 1; {gate}", name="a")
    lines_until(following, "a | 1")
    twin = sva.run("echo 2", name="a")
    assert lines_until(following, f"{twin.id} | 2")[0] == f"{twin.id} $ echo 2"


def test_a_job_that_follows_along_leaves_itself_out(box, sva):
    itself = sva.start("echo again", delay=99)
    following = follow_along(box, env=os.environ | {"SVA_JOB_ID": itself.id})
    sva.cancel(itself.id)
    sva.run("echo 1", name="a")
    assert lines_until(following, "a | 1") == ["a $ echo 1", "a | 1"]


def test_a_command_stays_text_on_a_terminal(sva, terminal):
    terminal.run("logs", "-f", "--all")
    terminal.shows("until Ctrl-C")
    sva.for_owner("o").run(": '\x1b[2J\r'\necho done", name="a")
    terminal.shows("until Ctrl-C", "a $ : '\\x1b[2J\\r'  # o\na > echo done\na | done")


def test_grep_finds_a_match_across_the_cut_in_an_endless_line_in_bounded_memory(sva):
    filler = "head -c {} /dev/zero | tr '\\0' x".format
    job = sva.run(f"{filler((2 << 20) - 3)}; printf needle; {filler('30M')}", wait=None)
    part = Part(pattern=re.compile("needle"))
    tracemalloc.start()
    try:
        found = b"".join(read_log(sva, job, part, False, Gaps(), pytest.fail))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert found.count(b"needle") == 1
    assert peak < 25 << 20
