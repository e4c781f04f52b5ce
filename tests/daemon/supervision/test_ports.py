"""Whose port it is: what counts as ready, and what the reason says."""

import os
import re
import select
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.harness import printed, until

from .test_services import free_port, web_server


@contextmanager
def outside(command, **variables):
    with subprocess.Popen(["bash", "-c", command], env=os.environ | variables) as process:
        try:
            yield process
        finally:
            process.kill()


def reason_with(sva, job, port, text):
    until(lambda: text in sva.wait_ready(job.id, port=port, wait=0).reason)
    return sva.wait_ready(job.id, port=port, wait=0).reason


@pytest.mark.parametrize("wrapper", ["{}", "(exec -c bash -c '{}'); true"])
def test_the_reason_names_the_jobs_ports_and_the_job_that_has_the_wanted_one(sva, wrapper):
    wanted = free_port()
    old = sva.start(wrapper.format(web_server(wanted)))
    assert sva.wait_ready(old.id, port=wanted).ready
    new = sva.start(web_server(0))
    taken = re.search(r"port (\d+)", printed(new, "Serving"))[1]
    reason = sva.wait_ready(new.id, log="never", http=f"localhost:{wanted}", wait=0).reason
    assert f"port {wanted} (it has {taken})" in reason
    assert re.search(rf"held by 'python[\d.]*' \(PID \d+\) of job {old.id}\.$", reason)


def test_an_older_server_gets_no_request_and_is_named_also_when_the_job_has_died(sva):
    with socket.create_server(("127.0.0.1", 0)) as old:
        port, named = old.getsockname()[1], f"(PID {os.getpid()}), which is older than this job."
        waiting = sva.wait_ready(sva.start("sleep 99").id, port=port, http="/", wait=0.1)
        died = sva.wait_ready(sva.start(web_server(port)).id, port=port, wait=None)
        assert select.select([old], [], [], 0)[0] == []
    assert (waiting.ready, died.ready, died.exit_code) == (False, False, 1)
    assert waiting.reason.endswith(named)
    assert died.reason.endswith(named)


def test_a_newer_server_outside_the_job_is_named_and_does_not_count(sva):
    port, job = free_port(), sva.start("sleep 0.1; echo up; sleep 99")
    printed(job, "up")
    with outside(web_server(port)) as proxy:
        reason = reason_with(sva, job, port, "held by")
    assert f"(PID {proxy.pid}), which started after this job" in reason


def test_a_server_that_a_daemon_starts_with_the_jobs_variables_counts(sva):
    port = free_port()
    job = sva.start("printenv SVA_ARTIFACTS; sleep 99", service=True, name="app", ready_port=port)
    after = sva.start("true", after="app")
    with outside(web_server(port), SVA_ARTIFACTS=printed(job, "\n").strip()):
        assert sva.wait_ready(job.id, port=port, http="/").ready
        assert sva.wait(after.id).ok
        assert f"(it has {port})" in sva.wait_ready(job.id, port=free_port(), wait=0).reason


def test_the_server_of_an_earlier_attempt_does_not_count(sva):
    port = free_port()
    script = "[ -e first ] && echo again && exec sleep 99; printf %s $SVA_ARTIFACTS > first; false"
    job = sva.start(script, retries=1, retry_delay=0.01)
    until(lambda: "again" in (sva.get(job.id).tail or ""))
    with outside(web_server(port), SVA_ARTIFACTS=Path("first").read_text()):
        assert f"an earlier attempt of job {job.id}" in reason_with(sva, job, port, "held by")


def test_a_server_that_a_finished_job_left_is_named(sva):
    port = free_port()
    job = sva.run(f"{sys.executable} -m http.server --bind 127.0.0.1 {port} &")
    assert "which this job left running" in reason_with(sva, job, port, "held by")
    sva.cancel(job.id)
