"""A link that drops, falls silent, or loses its client."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

import psutil
import pytest

from supervisord_agent_client import Unavailable
from tests.client.ssh.sshd import LOOPBACK, log_in, write_script
from tests.harness import alive, kill, named, printed, until


def processes_of_the_login():
    """ssh, and the shell that watches it."""
    (ssh,) = [each for each in named("ssh") if "-oBatchMode=yes" in each.cmdline()]
    (watcher,) = [each for each in named("sh") if str(ssh.pid) in each.cmdline()]
    return [ssh.pid, watcher.pid]


@pytest.mark.parametrize("mishap", ["cut", "silence"])
def test_a_link_lost_mid_job_loses_no_result_event_or_output(far, gate, mishap):
    sva = far.client(patience=20)
    events = sva.events()
    with ThreadPoolExecutor() as pool:
        running = pool.submit(sva.run, f"echo one | tee -a ran; {gate}; echo two; exit 7", None)
        job = next(events).job
        output = sva.follow(job.id)
        assert next(output) == b"one\n"
        login = processes_of_the_login()

        far.wire.up = False
        getattr(far.wire, mishap)()
        late = pool.submit(sva.run, "echo late >> ran", None)
        gate.open()
        until(Path(job.dir, "exit").exists)
        until(lambda: not any(map(alive, login)))
        far.wire.up = True

        assert (running.result().exit_code, running.result().tail) == (7, "one\ntwo\n")
        assert late.result().ok
    assert b"".join(output) == b"two\n"
    assert (far.work / "ran").read_text() == "one\nlate\n"
    newest = sva.status().seq
    rest = list(islice(events, newest - 1))
    assert [event.seq for event in rest] == list(range(2, newest + 1))
    assert [event.job.exit_code for event in rest if event.type == "job.finished"] == [7, 0]


def test_an_outage_past_the_timeout_is_reported_and_the_client_recovers(far, gate):
    far.start_daemon()
    sva = far.client(autostart=False, patience=3)
    log_in(sva)
    job = sva.start(f"echo begun; {gate}; exit 4")
    printed(job, "begun")
    far.wire.up = False
    far.wire.cut()
    with pytest.raises(Unavailable, match="far was out of reach for 3 s"):
        sva.wait(job.id)
    gate.open()
    far.wire.up = True
    log_in(sva)
    assert [result.exit_code for result in sva.inbox(wait=30)] == [4]


def test_a_wait_rides_through_the_death_of_the_remote_daemon_on_the_same_login(far, gate):
    sva = far.client()
    job = sva.start(f"echo begun; {gate}; exit 5")
    printed(job, "begun")
    kill(sva.status().pid)
    gate.open()
    assert sva.wait(job.id).exit_code == 5
    assert far.wire.logins == 1


def test_closing_ends_ssh_and_its_watcher_at_once_even_in_mid_login(far):
    sva = far.client()
    sva.daemon_listens()
    login = processes_of_the_login()
    far.wire.silence()
    sva.close()
    assert (named("ssh"), any(map(alive, login))) == ([], False)

    stuck = far.client(host=far.alias("stuck", ProxyCommand="sleep 300"))
    with ThreadPoolExecutor() as pool:
        call = pool.submit(stuck.list)
        until(lambda: named("sleep") and named("sh"))
        login = processes_of_the_login()
        stuck.close()
        assert "closed" in str(call.exception())
    assert (named("ssh"), any(map(alive, login))) == ([], False)
    until(lambda: not named("sleep"))


FORKING_CLIENT = """
import os, signal
from supervisord_agent_client import Client
sva = Client(host="inner")
sva.status()
if os.fork() == 0:
    os.setsid()
    print(os.getpid(), flush=True)
signal.pause()
"""


def test_nothing_outlives_a_killed_client_though_its_fork_lives_and_the_link_is_silent(far):
    far.alias("inner", ProxyJump=far.host)
    with subprocess.Popen(
        [sys.executable, "-W", "ignore", "-c", FORKING_CLIENT],
        stdout=subprocess.PIPE,
        start_new_session=True,
    ) as client:
        try:
            fork = int(client.stdout.readline())
            login = processes_of_the_login()
            helpers = {child.pid for child in psutil.Process(client.pid).children(True)} - {fork}
            assert len(named("ssh")) == 2
            far.wire.silence()
        finally:
            os.killpg(client.pid, signal.SIGKILL)
    until(lambda: not any(map(alive, {*login, *helpers})))
    kill(fork)


def test_a_first_login_that_is_hung_up_on_is_tried_again(box, far):
    turned_away = far.root / "turned-away"
    write_script(
        far.root / "busy",
        f"mkdir {turned_away} && exit; exec ssh -W {LOOPBACK}:{far.wire.port} {far.host}",
    )
    host = far.alias("busy", ProxyCommand=far.root / "busy")
    assert not far.client(host=host).daemon_listens()
    turned_away.rmdir()
    assert box.cli("shutdown", "--host", host).returncode == 0
    assert turned_away.exists()


def test_a_wait_for_an_idle_host_outlives_its_link_and_then_holds_it(box, far, gate):
    far.configure(idle_grace=0)
    sva = far.client()
    sva.start(f"{gate}")
    waiter = box.popen("idle", "--host", far.host, "--until-idle", "--hold", "1h")
    until(lambda: far.wire.logins == 2)
    far.wire.cut()
    gate.open()
    assert waiter.wait(60) == 0
    job = sva.start("true")
    assert "hold" in job.waiting_for
    assert box.cli("idle", "--host", far.host, "--release").returncode == 0
    assert sva.wait(job.id).ok
