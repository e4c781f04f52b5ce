"""What a job's terminal does by itself: it replies to queries, and passes on long lines."""

import sys
from pathlib import Path

import pytest

from supervisord_agent.keeper.input.queries import Queries, without_replies
from tests.harness import output_of, printed, until

REPLIES = {
    b"\x1b[6n": b"\x1b[1;1R",
    b"one\r\n\x1b[31mtwo\x1b]0;title\x07\x1b[6n": b"\x1b[2;4R",
    b"\x1b[999;999H\x1b[6n": b"\x1b[40;120R",
    b"\x1b7\x1b[9B\x1b8\tx\x1b[?6n": b"\x1b[?1;10;1R",
    "é".encode() * 125 + b"\x1b[6n": b"\x1b[2;6R",
    b"line\r\n" * 5000 + b"\x1b[2A\x1b[6n": b"\x1b[38;1R",
    b"\x1b[5n": b"\x1b[0n",
    b"\x1b[?u\x1b[c": b"\x1b[?1;2c",
    b"\x1b[>c\x1b[>q": b"\x1b[>0;0;0c\x1bP>|sva\x1b\\",
    b"\x1b[18t\x1b[14t": b"\x1b[8;40;120t\x1b[4;640;960t",
    b"\x1b]11;?\x1b\\": b"\x1b]11;rgb:0000/0000/0000\x1b\\",
    b"\x1b]10;?\x07": b"\x1b]10;rgb:c0c0/c0c0/c0c0\x07",
    b"\x1b[?2026$p": b"\x1b[?2026;0$y",
    b"\x1b[22;0;0t\x1b[?25l[6n": b"",
}


@pytest.mark.parametrize("size", [1, 3, 4096])
def test_each_query_gets_one_reply_however_it_is_split(size):
    for output, reply in REPLIES.items():
        queries = Queries()
        reads = (output[at : at + size] for at in range(0, len(output), size))
        assert b"".join(queries.replies_to(each, 40, 120) for each in reads) == reply
        assert without_replies(b"\x1b[A" + reply + b"x") == b"\x1b[Ax"


def test_a_query_is_answered_while_no_daemon_runs_and_the_reply_is_not_echoed(box, sva, gate):
    ask = r"printf 'abc\e[6'; sleep 0.05; printf n; IFS='[' read -rd R _ at"
    job = sva.start(f'{gate}; {ask}; echo " at $at"', pty=True)
    box.stop_daemon()
    gate.open()
    until(Path(job.dir, "exit").exists)
    assert output_of(job) == "abc\x1b[6n at 1;4\n"


def test_the_reply_of_an_attached_terminal_is_not_a_second_one(sva):
    job = sva.start(
        r"""printf '\e[6n'; read -rsd R; read -rp 'Name? '; echo "<$REPLY>" """, pty=True
    )
    printed(job, "Name?")
    sva.send(job.id, "\x1b[17;1Rme\r")
    assert sva.wait(job.id).tail.endswith("<me>\n")


def test_a_query_that_nobody_waits_for_does_not_spoil_the_next_line(sva):
    job = sva.start(r"""printf '\e[c'; read -rp 'Name? '; echo "${#REPLY}" """, pty=True)
    printed(job, "Name?")
    sva.send(job.id, "me", keys="enter")
    assert sva.wait(job.id).tail == "Name? me\n2\n"


@pytest.mark.parametrize("reader", ["cat >got", 'while read -r x; do echo "$x"; done >got'])
def test_lines_of_any_length_arrive_whole_in_line_mode(sva, reader):
    text = "".join("x" * length + "\n" for length in (4094, 4095, 4096, 6000, 0, 8190, 40_000))
    job = sva.start(reader, pty=True)
    sva.send(job.id, text[:3000])
    sva.send(job.id, text[3000:], eof=True)
    assert sva.wait(job.id, 30).ok
    assert Path("got").read_text() == text


def test_a_long_line_arrives_whole_when_the_line_before_it_changes_the_mode(sva):
    job = sva.start("read -ep '> '; head -n1 >got; read -ep '> '; echo $REPLY >>got", pty=True)
    printed(job, "> ")
    text = "x" * 12_000 + "\n" + "y" * 6000 + "\n"
    sva.send(job.id, "go\n" + text[:12_001])
    until(lambda: output_of(job).count("> ") > 1)
    sva.send(job.id, text[12_001:])
    assert sva.wait(job.id, 30).ok
    assert Path("got").read_text() == text


def test_ctrl_c_does_not_wait_behind_a_long_line_that_nobody_reads(sva):
    job = sva.start([sys.executable, "-uSc", "import time; print('up'); time.sleep(99)"], pty=True)
    printed(job, "up")
    sva.send(job.id, "x" * 12_000, keys="enter")
    sva.send(job.id, keys="ctrl-c")
    assert "KeyboardInterrupt" in sva.wait(job.id, 30).tail
