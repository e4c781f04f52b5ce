"""`send`, `run -i` and `attach`."""

import base64
import hashlib
import os
import signal
import sys

from tests.harness import pause, printed

DETACH = "\x1d"


def test_a_password_typed_through_attach_is_stored_nowhere(box, sva, terminal):
    secret = os.urandom(9).hex()
    program = (
        "import getpass, hashlib; print(hashlib.sha256(getpass.getpass().encode()).hexdigest())"
    )
    events = sva.events()
    job = sva.start([sys.executable, "-c", program], pty=True)
    asked = next(event for event in events if event.type == "job.needs_input")
    assert (asked.job.id, asked.job.prompt.strip()) == (job.id, "Password:")
    assert 'needs input at "Password:"' in box.cli("list").stdout

    terminal.run("attach", job.id)
    terminal.shows("Password:")
    terminal.type(f"{secret}\r")
    terminal.shows(hashlib.sha256(secret.encode()).hexdigest())
    assert (terminal.exit_code(), terminal.restored) == (0, True)
    assert [each.id for each in sva.inbox(wait=None)] == [job.id]

    typed = secret.encode()
    assert typed not in terminal.received
    files = [path for path in [box.log, *box.home.rglob("*")] if path.is_file()]
    assert {"sva.db", "output"} <= {path.name for path in files}
    for spelling in (typed, base64.b64encode(typed), base64.b16encode(typed).lower()):
        assert not [path for path in files if spelling in path.read_bytes()]


def test_attach_passes_on_size_and_ctrl_c_and_detaches(sva, terminal):
    script = (
        "trap 'stty size' WINCH; trap 'echo caught' INT; echo up; while :; do read -t 0.1; done"
    )
    job = sva.start(script, pty=True)
    printed(job, "up")
    terminal.resize(31, 77)
    terminal.run("attach", job.id)
    terminal.shows("up", "31 77")
    terminal.resize(33, 91)
    terminal.shows("33 91")
    terminal.type("\x03")
    terminal.shows("caught")
    terminal.type(f"last keys{DETACH}not these")
    assert (terminal.exit_code(), terminal.restored) == (75, True)
    assert "not these" not in printed(job, "last keys")
    assert sva.get(job.id).state == "running"


def test_attach_restores_the_terminal_of_a_full_screen_job_when_it_is_killed(box, sva, terminal):
    job = sva.start(r"printf '\e[?1049h\e[?1000h\e[2J\e[3;5Hdrawn\e[6n'; sleep 99", pty=True)
    printed(job, "drawn")
    assert box.cli("logs", "--screen", job.id).stdout == "\n\n    drawn\n"
    terminal.run("attach", job.id)
    terminal.shows("\n\n    drawn")
    assert not terminal.restored
    terminal.process.send_signal(signal.SIGTERM)
    assert (terminal.exit_code(), terminal.restored) == (75, True)
    for mode in (b"\x1b[?1049", b"\x1b[?1000"):
        assert terminal.received.index(mode + b"h") < terminal.received.index(mode + b"l")
    assert b"\x1b[6n" not in terminal.received  # The terminal's answer would be typed to the job.


def test_the_detach_key_works_while_the_daemon_is_stuck(box, sva, terminal):
    job = sva.start("echo up; cat", pty=True)
    terminal.run("attach", "--detach-key", "ctrl-q", job.id)
    terminal.shows("up")
    pause(box.daemon.pid)
    try:
        terminal.type("stuck\x1b[113;5u")  # Ctrl-Q, in the keyboard protocol that editors turn on.
        assert (terminal.exit_code(), terminal.restored) == (75, True)
    finally:
        box.daemon.send_signal(signal.SIGCONT)


def test_run_hands_over_the_terminal_or_forwards_a_pipe(box, sva, terminal):
    terminal.run("run", "-i", "--pty", 'read -p "name? " name; echo "hello $name"; exit 4')
    terminal.shows("name?")
    terminal.type("you\r")
    terminal.shows("hello you")
    assert (terminal.exit_code(), terminal.restored) == (4, True)

    data = os.urandom(300_000)
    assert box.cli("run", "-i", "--delay", "0.3", "cat", input=data, text=False).stdout == data
    unread = box.cli("run", "-i", "head -c1", input="x" * 1_000_000)
    assert (unread.returncode, unread.stdout, unread.stderr) == (0, "x", "")
    assert "retry" in box.cli("run", "-i", "--retries", 1, "cat").stderr


def test_send_types_lines_keys_and_stdin(box, sva):
    job = sva.start("cat", stdin=True, name="cat")
    box.cli("send", "cat", "one")
    box.cli("send", "cat", "two", "--keys", "tab")
    assert "not a terminal" in box.cli("attach", "cat", input="").stderr
    printed(job, "two")
    last = box.cli("send", "cat", "-", "--eof", "--wait", "forever", input=b"\xff", text=False)
    assert last.stdout == b"\xff"
    assert sva.wait(job.id).ok
    assert sva.read(job.id) == b"one\ntwo\t\xff"
    assert box.json("send", "cat", "late")["error"]["code"] == "invalid"
