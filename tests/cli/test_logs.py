"""`sva logs`."""

import re
import tracemalloc

import pytest

from supervisord_agent.cli.display.logs import Part, read_log
from supervisord_agent.cli.display.streaming import Gaps
from tests.harness import printed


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
    following = box.popen("logs", "-f", "--all")
    assert following.stdout.readline() == "one | first\n"
    gate.open()
    assert sorted(following.stdout) == ["one | half\n", "two | second\n"]
    assert following.wait(30) == 0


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
