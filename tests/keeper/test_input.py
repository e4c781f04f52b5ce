"""Pipes and terminals that the keeper holds, and knowing when a job waits on them."""

import hashlib
import os
import sys
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from supervisord_agent_client import Invalid
from tests.dealer import connect_dealer
from tests.harness import keeper_of, printed, until


def asking(sva, job):
    job = sva.wait(job.id, 30, or_input=True)
    assert job.needs_input, job
    return job


def test_a_pipe_carries_any_bytes_in_order_and_ends(box, sva):
    data = os.urandom(1_000_000)
    job = sva.start("sha256sum", stdin=True)
    sva.send(job.id, data[:500_000])
    box.restart_daemon()
    sva.send(job.id, data[500_000:], eof=True)
    assert sva.wait(job.id).tail.split()[0] == hashlib.sha256(data).hexdigest()


def test_a_sender_waits_for_a_slow_job_and_a_daemons_death_repeats_nothing(box, sva, gate):
    job = sva.start(f"{gate}; wc -c", stdin=True)
    with ThreadPoolExecutor(1) as pool:
        sending = pool.submit(sva.send, job.id, bytes(1_000_000), eof=True)
        with pytest.raises(TimeoutError):
            sending.result(0.5)
        box.restart_daemon()
        gate.open()
        sending.result()
    assert sva.wait(job.id).tail == "1000000\n"


def send_twice(box, job, **request):
    """As a client does when the daemon dies before its reply is out. Returns the second reply."""
    message = {"v": 1, "id": 1, "request": {"id": job.id, "token": "same", **request}}
    connect_dealer(box)(message)
    box.stop_daemon()
    until(Path(job.dir, "exit").exists)
    box.start_daemon()
    reply = connect_dealer(box)(message)
    assert not reply.get("error")
    return reply["result"]


@pytest.mark.parametrize("retries", [0, 1])
def test_input_that_ends_an_attempt_is_delivered_once_and_reported(box, sva, retries):
    script = "echo ask; read x; echo $x >> heard; exit 1"
    job = sva.start(script, stdin=True, retries=retries, retry_delay=0)
    printed(job, "ask")
    sent = send_twice(box, job, op="send", data=b64encode(b"yes\n").decode())
    assert sent["output_bytes"] == (0 if retries else len("ask\n"))
    if retries:
        sva.send(job.id, "no\n")
    assert sva.wait(job.id).exit_code == 1
    assert Path("heard").read_text().split() == ["yes", "no"][: 1 + retries]


def test_a_signal_that_ends_an_attempt_does_not_reach_the_retry(box, sva):
    job = sva.start("echo ask; read", stdin=True, retries=1, retry_delay=0)
    printed(job, "ask")
    send_twice(box, job, op="signal", signal=15)
    sva.send(job.id, "\n")
    job = sva.wait(job.id)
    assert (job.attempt, job.state) == (2, "succeeded")


def test_a_job_that_took_many_inputs_with_long_tokens_still_reports_its_exit(box, sva):
    job, ask = sva.start("cat; exit 3", stdin=True), connect_dealer(box)
    for number in range(100):
        request = {"op": "send", "id": job.id, "data": "eA==", "token": f"{number:é>256}"}
        assert not ask({"v": 1, "id": number, "request": request}).get("error")
    sva.send(job.id, eof=True)
    job = sva.wait(job.id, 30)
    assert (job.exit_code, job.tail) == (3, "x" * 100)


def test_a_keeper_forgets_the_input_that_its_earlier_jobs_left_unread(sva):
    sizes = {}
    for _ in range(20):
        job = sva.start("echo up; exec sleep 99", stdin=True)
        printed(job, "up")
        sva.send(job.id, bytes(250_000))
        keeper = keeper_of(job)
        sizes.setdefault(keeper, []).append(psutil.Process(keeper).memory_info().rss)
        sva.cancel(job.id)
    most_used = max(sizes.values(), key=len)
    assert len(most_used) >= 10
    assert most_used[-1] - most_used[2] < 1 << 20


def test_input_that_cannot_arrive_is_refused(sva):
    plain, closed = sva.start("sleep 99"), sva.start("sleep 99", stdin=True)
    sva.send(closed.id, eof=True)
    for call, cause in [
        (lambda: sva.send(plain.id, "x"), "stdin or pty"),
        (lambda: sva.send(closed.id, "x"), "was closed"),
        (lambda: sva.send(closed.id, keys="ctrl-c"), "not a terminal"),
        (lambda: sva.send(closed.id, keys="warp"), "Unknown key 'warp'"),
        (lambda: sva.send(closed.id, 5), "text or bytes"),
        (lambda: sva.screen(closed.id), "no terminal"),
        (lambda: sva.send(sva.run("true", pty=True).id, "x"), "has ended"),
    ]:
        with pytest.raises(Invalid, match=cause):
            call()


def test_a_terminal_is_the_jobs_own_with_a_size_keys_and_an_end(sva):
    job = sva.start("stty size </dev/tty; read; stty size; cat; echo closed; sleep 99", pty=True)
    printed(job, "40 120")
    sva.resize(job.id, 24, 80)
    sva.send(job.id, keys="enter")
    printed(job, "24 80")
    sva.send(job.id, "half a line", eof=True)
    printed(job, "closed")
    until(lambda: sva.get(job.id).usage.processes)
    sva.send(job.id, keys="Ctrl+C")
    assert sva.wait(job.id).exit_code == 130


def test_all_of_a_terminals_output_is_kept(sva):
    job = sva.run("seq 50000", pty=True, wait=None)
    assert b"".join(sva.follow(job.id)).split() == [b"%d" % n for n in range(1, 50001)]


def test_a_repl_keeps_its_state_through_a_killed_daemon(box, sva):
    job = sva.start([sys.executable, "-q"], pty=True, extra_env={"HOME": str(box.root)})
    assert asking(sva, job).prompt.strip() == ">>>"
    assert not sva.send(job.id, "x = 6 * 7", keys="enter").needs_input
    asking(sva, job)
    box.restart_daemon()
    assert asking(sva, job).state == "running"
    assert not sva.idle().idle
    sent = sva.send(job.id, "x", keys="enter")
    asking(sva, job)
    assert sva.search(job.id, "42", sent.output_bytes).lines
    sva.send(job.id, eof=True)
    assert (sva.wait(job.id).ok, sva.get(job.id).needs_input) == (True, False)
    kinds = [event.type for event in sva.events(since=0, follow=False)]
    assert kinds == ["job.started", *["job.needs_input"] * 3, "job.finished"]


@pytest.mark.parametrize("how", ["stdin", "pty"])
@pytest.mark.parametrize("call", ["read", "Select", "Poll", "Epoll"])
def test_each_way_of_waiting_for_input_is_seen(sva, how, call):
    wait = f"s = selectors.{call}Selector(); s.register(0, 1); s.select()"
    program = f"import selectors; print('Go on? ', end=''); {'input()' if call == 'read' else wait}"
    job = sva.start([sys.executable, "-uSc", program], **{how: True})
    assert asking(sva, job).prompt == "Go on? "


def test_silence_or_a_server_that_also_watches_its_input_is_no_prompt(sva):
    server = "import select; print('listening'); select.select([0], [], [])"
    jobs = [
        sva.start("printf 'Working: '; stty -echo; sleep 99", pty=True),
        sva.start("printf 'Working: '; sleep 99 | cat", stdin=True),
        sva.start([sys.executable, "-uSc", server], pty=True),
    ]
    printed(jobs[2], "listening")
    assert not sva.wait_any([job.id for job in jobs], 1.5, or_input=True).needs_input


def test_a_job_that_stops_waiting_by_itself_no_longer_needs_input(sva):
    script = "trap 'echo; echo moving on; exec sleep 99' USR1; read -p 'Name? '"
    job = sva.start(script, pty=True)
    asking(sva, job)
    sva.signal(job.id, "USR1")
    until(lambda: not sva.get(job.id).needs_input)


MENU = """
import curses
def main(screen):
    row, key = 0, None
    while key != ord("q"):
        row += key == curses.KEY_DOWN
        for n, name in enumerate(["apples", "pears", "plums"]):
            screen.addstr(n + 1, 2, ("> " if n == row else "  ") + name + "." * 30)
        key = screen.getch()
print("before")
curses.wrapper(main)
print("after")
"""


def test_a_full_screen_program_reads_as_its_screen(sva):
    job = sva.start([sys.executable, "-c", MENU], pty=True, extra_env={"TERM": "xterm-256color"})
    asking(sva, job)
    sva.send(job.id, keys=["down", "down"])
    dots = "." * 30
    assert asking(sva, job).tail == f"\n    apples{dots}\n    pears{dots}\n  > plums{dots}\n"
    assert sva.screen(job.id).full_screen
    sva.send(job.id, "q")
    assert sva.wait(job.id).tail.endswith("after\n")
    assert sva.screen(job.id).text.split() == ["before", "after"]


def test_typing_a_password_key_by_key_leaves_no_trace_of_its_length(sva):
    job = sva.start("read -sp 'Password: '", pty=True, stderr="separate")
    for key in "abc":
        assert asking(sva, job).prompt == "Password: "
        sva.send(job.id, key)
    asking(sva, job)
    assert [event.type for event in sva.events(since=0, follow=False)][1:] == ["job.needs_input"]


def test_a_new_daemon_does_not_take_typing_for_a_new_prompt(box, sva):
    job = sva.start("read -rp 'Token: '", pty=True)
    asking(sva, job)
    box.restart_daemon()
    sva.send(job.id, "hunter")
    assert asking(sva, job).prompt == "Token: hunter"
    assert [event.job.prompt for event in sva.events(since=0, follow=False)][1:] == ["Token: "]


def test_the_first_prompt_is_announced_after_input_that_left_its_line_open(sva, gate):
    job = sva.start(f"{gate}; printf 'Name? '; read -r", stdin=True)
    sva.send(job.id, "typed ahead")
    gate.open()
    assert asking(sva, job).prompts == 1
    assert "job.needs_input" in [event.type for event in sva.events(since=0, follow=False)]
