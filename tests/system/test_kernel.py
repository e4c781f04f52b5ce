"""Kernels that lack something: seccomp profiles without pidfds, and gVisor."""

import ctypes
import errno
import os
import struct
import subprocess
import sys
from functools import partial

import psutil
import pytest

from supervisord_agent.system.linux import check, libc
from tests.harness import alive, keeper_of, kill, named, printed, until
from tests.sandboxes import GVISOR, usable

PIDFD_OPEN = 434
CONNECT = {"x86_64": 42, "aarch64": 203}[os.uname().machine]


def deny(call, error):
    """Install a seccomp filter: load the call's number, and fail the call if it is that one."""
    steps = [(0x20, 0, 0, 0), (0x15, 0, 1, call), (6, 0, 0, 0x50000 | error)]
    steps.append((6, 0, 0, 0x7FFF0000))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    check(libc.prctl(38, 1, 0, 0, 0))  # PR_SET_NO_NEW_PRIVS
    check(libc.prctl(22, 2, program, 0, 0))  # PR_SET_SECCOMP, with a filter


def test_a_sandbox_that_forbids_sockets_is_named_as_the_cause(box, sva):
    done = box.cli("list", preexec_fn=partial(deny, CONNECT, errno.EPERM))
    assert done.returncode == 125
    assert "A sandbox forbids it" in done.stderr


@pytest.mark.parametrize("error", [errno.ENOSYS, errno.EPERM], ids=errno.errorcode.get)
def test_without_pidfds_jobs_run_and_are_stopped(box, error):
    denied = {"preexec_fn": partial(deny, PIDFD_OPEN, error)}
    box.start_daemon(**denied)
    sva = box.client()
    assert sva.run("echo hi; exit 7").exit_code == 7

    job = sva.start("setsid sleep 99 & echo $!; wait")
    escaped = int(printed(job, "\n"))
    assert sva.cancel(job.id).state == "cancelled"
    assert not alive(escaped)

    job = sva.start("sleep 99")
    kill(keeper_of(job))
    assert sva.wait(job.id).state == "lost"
    assert not alive(job.pid)

    (launcher,) = named("sva-launcher")
    kill(launcher.pid)
    assert [sva.wait(sva.start("sleep 0.1").id).ok for _ in range(2)] == [True, True]
    until(lambda: not psutil.pid_exists(launcher.pid))

    assert "no pidfds" in box.cli("doctor", **denied).stdout
    assert box.cli("shutdown", **denied).returncode == 0
    assert box.daemon.poll() == 0


IN_GVISOR = """
import os, signal, subprocess, sys
from supervisord_agent_client import Client
from tests.harness import SVA, alive, kill, printed

def cli(*arguments):
    return subprocess.run([*SVA, *arguments], capture_output=True, text=True)

assert cli("run", "echo hi").stdout == "hi\\n"
with Client() as sva:
    job = sva.start("(setsid sleep 99 & echo $!); sleep 99")
    escaped = int(printed(job, "\\n"))
    assert sva.idle().running == 1
    kill(sva.status().pid)
    assert "1 running" in cli("idle").stdout
    assert sva.cancel(job.id).state == "cancelled"
    assert not alive(escaped) and not alive(job.pid)
    sva.ack([job.id])
    assert sva.idle().idle
    assert sva.run("sleep 99", timeout=0.1, wait=None).state == "timed_out"
print(cli("doctor").stdout)
"""


def test_under_gvisor_jobs_run_are_adopted_counted_and_cancelled(box, request):
    ran = subprocess.run(
        [*usable(GVISOR), sys.executable, "-c", IN_GVISOR],
        env=os.environ | {"PYTHONPATH": str(request.config.rootpath)},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=110,
    )
    assert ran.returncode == 0, ran.stderr
    assert "warn  kernel" in ran.stdout
    assert "cannot tell that a job needs input" in ran.stdout
