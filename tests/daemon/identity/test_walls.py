"""A caller that is walled in more tightly than the daemon gets no more than it had."""

import errno
import json
import os
import signal
import socket
import subprocess
import sys
from functools import partial
from subprocess import PIPE
from typing import get_args

import pytest
from msgspec.json import encode
from msgspec.structs import fields

from supervisord_agent.daemon.serve import request_type
from supervisord_agent.system import linux
from supervisord_agent.system.walls import Peer
from supervisord_agent_client.protocol import wire
from tests.dealer import connect_dealer
from tests.harness import SVA, pause, printed, until
from tests.needs import require
from tests.sandboxes import PID_NAMESPACE, bubblewrap, sva_in, usable
from tests.system.test_kernel import PIDFD_OPEN, deny

READ_ONLY = ["bwrap", "--ro-bind", "/", "/", "--dev", "/dev"]
NO_NEW_PRIVILEGES = ["setpriv", "--no-new-privs"]

WALLS = {
    "view of the files": ["unshare", "--mount"],
    "network": ["unshare", "--net"],
    "user ids": ["unshare", "--map-root-user"],
    "PID namespace": ["unshare", "--pid", "--fork"],
    "ban on gaining privileges": NO_NEW_PRIVILEGES,
}

CONNECT = "import socket, sys; s = socket.socket(socket.AF_UNIX); s.connect(sys.argv[1])"

# It sends each request of its input, and prints the error, if any.
ASK = """
import json, sys, zmq
dealer = zmq.Context().socket(zmq.DEALER)
dealer.connect(sys.argv[1])
for request in json.load(sys.stdin):
    dealer.send_json({"v": 1, "id": 1, "request": request})
    reply = next(each for each in iter(dealer.recv_json, None) if "id" in each)
    print(json.dumps(reply.get("error", {}).get("message")))
"""

# The process that connects exits, and its child asks for a job in ZeroMQ's own framing.
HAND_OVER = r"""
import json, os, socket, sys
connection = socket.socket(socket.AF_UNIX)
connection.connect(sys.argv[1])
if os.fork():
    os._exit(0)
sys.stdin.readline()
job = {"command": "touch x", "key": "k", "cwd": os.getcwd(), "env": {}}
body = json.dumps({"v": 1, "id": 1, "request": {"op": "start", "job": job}}).encode()
ready = b"\5READY\13Socket-Type\0\0\0\6DEALER"
connection.sendall(b"\xff" + bytes(8) + b"\x7f\3\0NULL".ljust(55, b"\0"))
connection.sendall(bytes([4, len(ready)]) + ready)
reply = b""
while b"READY" not in reply:
    reply += connection.recv(4096) or sys.exit()
connection.sendall(b"\2" + len(body).to_bytes(8) + body)
while b'"id"' not in reply:
    reply += connection.recv(4096) or sys.exit()
print(reply)
"""


@pytest.fixture
def connect(box):
    """Has a process connect, under a prefix. Returns it, and our end of its connection."""
    listener = box.cleanup.enter_context(socket.socket(socket.AF_UNIX))
    listener.bind(address := str(box.root / "s"))
    listener.listen()

    def connect(prefix=(), after="", **options):
        command = [*prefix, sys.executable, "-c", f"{CONNECT}\n{after}\nsys.stdin.read()", address]
        process = subprocess.Popen(command, stdin=PIPE, stdout=PIPE, **options)
        box.cleanup.enter_context(process)
        return process, box.cleanup.enter_context(listener.accept()[0]).fileno()

    return connect


@pytest.mark.parametrize("wall", WALLS)
def test_each_kind_of_wall_is_seen(connect, wall):
    assert Peer(connect(usable(WALLS[wall]))[1]).walls() == [wall]


def test_a_system_call_filter_is_a_wall(connect):
    _, connection = connect(preexec_fn=partial(deny, PIDFD_OPEN, errno.EPERM))
    assert "system call filter" in Peer(connection).walls()


def test_a_chroot_is_a_wall(connect):
    require(os.geteuid() == 0, "root")
    process, connection = connect(after="import os; os.chroot('.'); print(flush=True)")
    process.stdout.readline()
    assert Peer(connection).walls() == ["view of the files"]


def test_a_limit_is_no_wall(connect):
    one_cpu = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]
    _, connection = connect(["nice", *one_cpu, "prlimit", "--fsize=9999", "--nofile=64"])
    assert Peer(connection).walls() == []


@pytest.mark.parametrize("reaped", [True, False])
def test_a_process_that_has_exited_does_not_pass_for_an_ordinary_one(connect, reaped):
    process, connection = connect()
    known_early = Peer(connection)
    process.kill()
    os.waitid(os.P_PID, process.pid, os.WEXITED | (0 if reaped else os.WNOWAIT))
    assert (known_early.walls(), Peer(connection).walls()) == (None, None)


def test_nor_does_one_whose_pid_is_reused(connect, monkeypatch):
    process, connection = connect(NO_NEW_PRIVILEGES)
    known_early = Peer(connection)
    process.kill()
    process.wait()
    known_early._process.pid = os.getpid()
    assert known_early.walls() is None

    if tuple(map(int, os.uname().release.split(".")[:2])) >= (6, 5):
        monkeypatch.setattr(linux, "peer_pid", lambda connection: os.getpid())
        assert Peer(connection).walls() is None


def test_a_sandboxed_caller_runs_nothing_until_the_setting_allows_it(box, sva):
    refused = sva_in(usable(READ_ONLY), "run", "--", "touch ../x")
    assert refused.returncode == 125
    assert f"allow_sandboxed_callers = true in {box.config}" in refused.stderr
    assert sva.list() == []

    box.configure(allow_sandboxed_callers=True)
    box.restart_daemon()
    assert sva_in(READ_ONLY, "run", "--", "touch ../x").returncode == 0
    assert (box.root / "x").exists()


def test_a_sandboxed_caller_may_only_look(box, sva):
    job = sva.start("echo up; cat", pty=True)
    printed(job, "up")
    spec = {"command": "true", "key": "k", "cwd": "/", "env": {}}
    values = {
        "token": "t",
        "id": job.id,
        "ids": [job.id],
        "job": spec,
        "key": "k",
        "env": {},
        "name": "default",
    }
    values |= {"pattern": "up", "path": "x", "cron": "@daily", "paused": False, "limit": 1}
    values |= {"text": "x", "seen": {}, "shell_wait": 1, "reply_wait": 1}
    values |= {"keys": [], "paths": [], "texts": []}
    values |= dict.fromkeys(["rows", "columns", "priority", "signal", "slots", "request_id"], 9)
    values |= {"command": "true", "masked": True, "shell": 1, "pid": 1, "umask": 0, "offset": 0}
    values["harness"] = {"pid": 1, "start_ticks": 0, "had_terminal": False}
    requests = {}
    for op in get_args(*get_args(request_type())):
        required = [each.name for each in fields(op) if each.required]
        tag = op.__struct_config__.tag
        requests[tag] = {"op": tag} | {name: values[name] for name in required}
    requests["seal"] = requests["pick_up"] | {"seal": True}
    requests["hold"] = requests["idle"] | {"hold": 60}

    command = [*usable(READ_ONLY), sys.executable, "-c", ASK, sva.status().endpoints.control]
    said = subprocess.check_output(command, input=json.dumps([*requests.values()]), text=True)
    errors = dict(zip(requests, map(json.loads, said.splitlines()), strict=True))
    assert {tag for tag, error in errors.items() if error is None} == {
        *("resolve", "find", "list", "wait", "pick_up", "replay", "inbox", "peek_inbox"),
        *("read", "search", "excerpt", "lines", "screen"),
        *("queues", "schedules", "idle", "status", "abandon"),
        *("mask", "mask_job", "news", "summarize"),
        *("tool_wait", "tool_output", "tool_list"),
    }
    assert all("may only look" in error for error in errors.values() if error)
    assert [each.state for each in sva.list()] == ["running"]


def test_looking_shows_no_secret_that_no_job_printed(box, sva):
    secret = "pk_live_4f9A7c1d2e3b8a7c6"
    job = sva.run("export KEPT_KEY=$PAY_KEY; echo up", session=True, extra_env={"PAY_KEY": secret})
    assert secret in sva.keep_shell_state(job.id).secrets.values()
    values = {"id": job.id, "ids": [job.id], "pattern": ".", "limit": 9, "text": "$PAY_KEY"}
    ask, looks = connect_dealer(box), {}
    for op in get_args(*get_args(request_type())):
        required = {each.name: values.get(each.name) for each in fields(op) if each.required}
        if None not in required.values() and op(**required).only_looks():
            unmasked = {"masked": False} if "masked" in op.__struct_fields__ else {}
            request = op(**required, **unmasked)
            looks[op.__struct_config__.tag] = ask(encode(wire.Request(1, 1, request)))
    assert {"mask", "mask_job", "tool_list", "summarize", "news", "read"} <= looks.keys()
    assert [tag for tag, reply in looks.items() if secret in json.dumps(reply)] == []


@pytest.mark.parametrize("daemon_is_late", [False, True])
def test_a_connection_that_outlives_its_process_runs_nothing(box, sva, daemon_is_late):
    if daemon_is_late:
        pause(box.daemon.pid)
    command = [*NO_NEW_PRIVILEGES, sys.executable, "-c", HAND_OVER, box.home / "control.sock"]
    with subprocess.Popen(command, stdin=PIPE, stdout=PIPE) as caller:
        caller.wait()
        box.daemon.send_signal(signal.SIGCONT)
        assert b"cannot see the process that connected" in caller.communicate(b"\n")[0]
    assert sva.list() == []


def test_a_sandbox_cannot_replace_an_ordinary_daemon(box):
    box.cli("list")
    daemon = box.client().status().pid
    for arguments in (["run", "true"], ["daemon", "--detach", "--take-over"]):
        assert "may only look" in sva_in(bubblewrap(box), *arguments).stderr
    assert box.client().status().pid == daemon


def test_a_sandboxes_own_daemon_cannot_steer_a_job_outside(box, sva):
    job = sva.start("echo up; read line; echo got $line", stdin=True)
    printed(job, "up")
    box.stop_daemon(signal.SIGTERM)
    orders = 'for each in "cancel $0" "send $0 in" "signal $0 KILL" "pause $0"; do "$@" $each; done'
    refusals = sva_in([*bubblewrap(box), "sh", "-c", orders, job.id]).stderr
    assert refusals.count("outside this daemon's sandbox") == 4, refusals
    box.cli("shutdown")
    box.cli("send", job.id, "out")
    assert sva.wait(job.id).tail == "up\ngot out\n"


ORDERS_TO_A_KEEPER = """
import sys
from supervisord_agent.files.job_folder import JobFolder
from supervisord_agent.keeper import protocol

keeper = JobFolder(*sys.argv[1:]).connect()
keeper.settimeout(30)
protocol.receive(keeper)
orders = {
    "pace": {"stream": "output", "offset": 0},
    "pause": {"token": "a", "paused": True},
    "signal": {"token": "b", "signal": 9},
    "stop": {"grace": 0},
}
for kind, fields in orders.items():
    protocol.send(keeper, kind, **fields)
    print(protocol.receive(keeper)["type"])
"""


def test_a_keeper_takes_no_orders_from_a_sandbox(box, sva, gate):
    job = sva.start(f"echo up; {gate}")
    printed(job, "up")
    command = [*usable(READ_ONLY), sys.executable, "-c", ORDERS_TO_A_KEEPER, box.home, job.id]
    assert subprocess.check_output(command, text=True).split() == ["walled"] * 4
    gate.open()
    assert sva.wait(job.id).ok


def test_work_that_a_sandbox_stored_does_not_run_outside_unasked(box):
    script = '"$@" queue pause default >&2 && "$@" start "touch ../x"'
    queued = sva_in([*bubblewrap(box), "sh", "-c", script, "sh"]).stdout.strip()
    box.cli("shutdown")
    sva = box.serve()
    sva.resume_queue()
    assert "sva activate" in sva.get(queued).waiting_for
    assert "may only look" in sva_in(bubblewrap(box), "activate").stderr
    assert not (box.root / "x").exists()
    assert sva.activate()
    assert sva.wait(queued).ok


def test_a_walled_daemon_serves_its_own_sandbox_its_jobs_and_those_outside(box):
    script = '"$@" daemon --detach && "$@" run -- "$@" run echo in'
    assert sva_in([*bubblewrap(box), "sh", "-c", script, "sh"]).stdout == "in\n"
    assert box.client().run("echo out").tail == "out\n"


def test_a_container_serves_what_enters_it_and_no_sandbox_within(box):
    command = [*usable(PID_NAMESPACE), *NO_NEW_PRIVILEGES, *SVA, "daemon"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as container:
        try:
            until(box.listening)
            namespaces = f"/proc/{container.pid}/ns"
            enter = ["nsenter", f"--pid={namespaces}/pid_for_children", f"--mount={namespaces}/mnt"]
            enter += NO_NEW_PRIVILEGES
            assert sva_in(enter, "run", "echo in").stdout == "in\n"
            assert "may only look" in sva_in([*enter, *READ_ONLY], "run", "true").stderr
        finally:
            container.kill()
    until(lambda: not box.listening())
