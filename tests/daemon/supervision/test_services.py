"""Services, readiness, searching output, and live usage."""

import socket
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from supervisord_agent_client import DuplicateJob, Invalid
from tests.harness import alive, printed, until


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def web_server(port):
    return f"exec {sys.executable} -u -m http.server --bind 127.0.0.1 {port}"


def fetch(port, path):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://127.0.0.1:{port}/{path}") as response:
        return response.read()


def test_a_web_servers_whole_life_with_the_daemon_killed_in_between(box, sva):
    def kill_daemon_and_check_idle():
        assert sva.idle().idle
        box.stop_daemon()
        assert box.json("idle")["idle"]
        box.start_daemon()
        assert sva.idle().idle

    port = free_port()
    Path("page").write_text("hello")
    first = sva.start(web_server(port), service=True, name="web")
    kill_daemon_and_check_idle()
    ready = sva.wait_ready("web", log="Serving HTTP", port=port, http="/page")
    assert (ready.ready, ready.kind, ready.usage.ports) == (True, "service", [port])
    assert fetch(port, "page") == b"hello"
    kill_daemon_and_check_idle()
    assert sva.get("web").ready
    assert sva.start(web_server(port), service=True, name="web").id == first.id
    assert (sva.idle().services, sva.idle(strict=True).idle) == (1, False)

    second = sva.restart("web")
    assert (second.name, second.previous_id, second.ready) == ("web", first.id, False)
    assert not alive(first.pid)
    kill_daemon_and_check_idle()
    assert sva.wait_ready("web", http=f"http://localhost:{port}/absent", status=404).ready
    assert fetch(port, "page") == b"hello"
    assert sva.cancel("web").state == "cancelled"
    kill_daemon_and_check_idle()
    assert not alive(second.pid)
    readied = [e.job.id for e in sva.events(since=0, follow=False) if e.type == "job.ready"]
    assert readied == [first.id, second.id]


def test_a_service_needs_a_name_takes_no_slot_and_is_started_once(box):
    sva = box.serve(max_running=1)
    with ThreadPoolExecutor(8) as pool:
        jobs = list(pool.map(lambda _: sva.start("sleep 99", service=True, name="db"), range(8)))
    assert len({job.id for job in jobs}) == 1
    assert sva.run("true", wait=None).ok
    with pytest.raises(DuplicateJob, match=jobs[0].id):
        sva.start("sleep 98", service=True, name="db")
    with pytest.raises(Invalid, match="name"):
        sva.start("sleep 98", service=True)
    with pytest.raises(Invalid, match="service 'db'"):
        sva.start("true", after="db")


def test_a_restart_keeps_a_services_environment_and_gives_a_task_the_callers(sva, monkeypatch):
    service = sva.run("echo $PORT $MORE", service=True, name="s", extra_env={"PORT": "30"})
    monkeypatch.setenv("PORT", "30")
    task = sva.run(["printenv", "PORT"], labels={"a": "b"})
    monkeypatch.setenv("PORT", "40")
    assert sva.wait(sva.restart(service.id, extra_env={"MORE": "é"}).id).tail == "30 é\n"
    again = sva.wait(sva.restart(task.id, key="k").id)
    assert (again.tail, again.labels, again.command) == ("40\n", {"a": "b"}, task.command)
    assert sva.restart(task.id, key="k").id == again.id


def test_a_restart_that_cannot_work_leaves_the_old_job_running(box, sva):
    Path("gone").mkdir()
    job = sva.start("sleep 99", cwd="gone")
    Path("gone").rmdir()
    with pytest.raises(Invalid, match="gone"):
        sva.restart(job.id)
    assert sva.get(job.id).state == "running"


def test_a_pattern_is_found_across_writes_and_through_colours(sva):
    job = sva.start(r"printf '\e[32mlisten'; read; printf 'ing\e[0m on 80'; read", stdin=True)
    printed(job, "listen")
    early = sva.wait_ready(job.id, log=r"^listening on \d+", wait=0)
    assert (early.ready, "no line" in early.reason) == (False, True)
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(sva.wait_ready, job.id, log=r"^listening on \d+")
        sva.send(job.id, "\n")
        assert waiting.result().ready


def test_waiting_ends_early_at_a_death_or_a_failure_pattern(sva):
    died = sva.wait_ready(sva.start("echo no config; exit 2").id, port=free_port(), wait=None)
    assert (died.ready, died.exit_code, died.tail) == (False, 2, "no config\n")
    job = sva.start("printf 'up\nError: EADDRINUSE\n'; sleep 99")
    failed = sva.wait_ready(job.id, log="up", fail="(?i)error", wait=None)
    assert (failed.ready, failed.state) == (False, "running")
    assert "Error: EADDRINUSE" in failed.reason
    assert "EADDRINUSE" in failed.tail


def test_another_processes_port_or_a_wrong_status_is_not_ready(sva):
    port = free_port()
    server = sva.start(web_server(port))
    assert sva.wait_ready(server.id, port=port).ready
    bystander = sva.start("sleep 99")
    for condition in ({"port": port}, {"http": f"127.0.0.1:{port}"}):
        job = sva.wait_ready(bystander.id, wait=0.2, **condition)
        assert (job.ready, f"listens on port {port}" in job.reason) == (False, True)
    assert "status 404" in sva.wait_ready(server.id, port=port, http="/absent", wait=0).reason


def test_bad_conditions_are_refused_by_name(sva):
    job = sva.start("sleep 99")
    for condition, cause in [
        ({}, "log, port or http"),
        ({"log": "(up"}, r"log pattern '\(up'"),
        ({"log": "up", "fail": "(?<=a)b"}, "fail pattern"),
        ({"log": r"(\pL{30}){30}"}, "too large"),
        ({"port": 70000}, "port"),
        ({"http": "ftp://localhost/"}, "no URL"),
        ({"http": "/health"}, "no URL"),
        ({"port": 80, "status": 200}, "needs a URL"),
    ]:
        with pytest.raises(Invalid, match=cause):
            sva.wait_ready(job.id, **condition)


def test_a_pattern_that_backtracks_for_ever_elsewhere_is_answered(sva):
    job = sva.run("head -c 60000 /dev/zero | tr '\\0' a; echo '!'", wait=None)
    assert sva.search(job.id, "^(a+)+$").lines == []
    (line,) = sva.search(job.id, "a!$").lines
    assert line.endswith("aa!")


def test_search_pages_through_every_match_once(sva):
    job = sva.run(r"seq 100000 | sed 's/.*/\x1b[1m&\x1b[0m\r/'; printf 777", wait=None)
    found, offset, more = [], 0, True
    while more:
        page = sva.search(job.id, "77$", offset, limit=300)
        found, offset, more = found + page.lines, page.next_offset, page.more
    assert found == [*map(str, range(77, 100000, 100)), "777"]


def test_search_waits_for_a_match_or_the_end(sva, gate):
    job = sva.start(f"echo one; {gate}; echo two")
    with ThreadPoolExecutor(2) as pool:
        waits = [pool.submit(sva.search, job.id, each, wait=None) for each in ("t.o", "three")]
        assert sva.search(job.id, "one", wait=None).lines == ["one"]
        gate.open()
        assert [each.result().lines for each in waits] == [["two"], []]


def test_usage_covers_the_whole_tree(sva):
    hog = "x = b'x' * (80 << 20); print('up', flush=True); sum(range(10**7)); input()"
    job = sva.start(f'(setsid sleep 99 &); {sys.executable} -c "{hog}"; true', stdin=True)
    printed(job, "up")
    until(lambda: sva.get(job.id).usage.quiet_seconds > 0.3)
    until(lambda: sva.get(job.id).usage.cpu_seconds > 0.05)
    (listed,) = sva.list()
    assert (listed.usage.processes, listed.usage.ports) == (3, [])
    assert 80 << 20 < listed.usage.memory < 200 << 20
    assert sva.cancel(job.id).usage is None


def test_waiting_ends_when_an_attempt_dies_and_shows_its_tail(sva):
    sva.start("echo EADDRINUSE; exit 1", service=True, name="web", retries=5, retry_delay="1h")
    job = sva.wait_ready("web", log="listening", wait=None)
    assert (job.ready, job.state, job.tail) == (False, "queued", "EADDRINUSE\n")


def test_a_full_queue_does_not_refuse_a_restart(box):
    sva = box.serve(max_queued=0)
    job = sva.start("sleep 99", unique=True)
    sva.pause_queue()
    assert sva.restart(job.id).state == "queued"
