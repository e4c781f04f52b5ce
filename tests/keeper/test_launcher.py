"""Jobs in another program's sandbox. bubblewrap plays that program, with a PID 1 of its own."""

import shutil
import signal
import sys

import pytest

from supervisord_agent_client import AsyncClient, Invalid, KeyConflict
from supervisord_agent_client.tools import AgentTools
from tests.harness import alive, printed, until

pytestmark = pytest.mark.usefixtures("bubblewrap_works")


def writing_only_to(folder):
    mounts = ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--bind", folder, folder]
    walls = ["--unshare-user", "--unshare-pid", "--new-session", "--cap-drop", "ALL"]
    return [shutil.which("bwrap"), *map(str, mounts), *walls, "--"]


@pytest.fixture
def launcher(box):
    return writing_only_to(box.work)


def test_it_is_confined_also_when_queued_retried_or_restarted(box, sva, gate, launcher):
    first = sva.start(str(gate))
    command = f"echo run >> runs; touch {box.root}/outside"
    job = sva.start(command, launcher=launcher, after=first.id, retries=1, retry_delay=0.01)
    box.restart_daemon()
    gate.open()
    assert "Read-only file system" in sva.wait(job.id).tail
    again = sva.wait(sva.restart(job.id).id)
    assert (again.exit_code, again.launcher) == (1, launcher)
    assert (box.work / "runs").read_text() == "run\n" * 4
    assert not (box.root / "outside").exists()


def test_its_shell_starts_as_any_other_and_its_launcher_gets_none_of_its_variables(sva, launcher):
    script = "grep -E '^Sig(Blk|Ign)' /proc/self/status; ls /proc/self/fd; umask; pwd; echo $A"
    options = {"watch_pipelines": True, "umask": 0o027, "extra_env": {"A": "é"}, "wait": None}
    telling = ["/bin/sh", "-c", 'test -z "$A" && exec "$@"', "sh", *launcher]
    assert sva.run(script, launcher=telling, **options).tail == sva.run(script, **options).tail


def test_exit_codes_signals_and_failed_stages_are_the_real_ones(sva, launcher):
    def run(command):
        return sva.run(command, launcher=launcher, wait=None, watch_pipelines=True)

    assert (run("exit 143").signal, run("kill $$").signal) == (None, signal.SIGTERM)
    assert run("kill $PPID; exit 3").exit_code == 3
    assert [stage.program for stage in run("false | cat").failed_stages] == ["false"]


def test_a_cancel_lets_it_clean_up_and_ends_its_leftovers(sva, launcher):
    job = sva.start("trap 'echo bye; exit 4' TERM; echo up; sleep 99 & wait", launcher=launcher)
    printed(job, "up")
    assert (sva.cancel(job.id).exit_code, sva.get(job.id).tail) == (4, "up\nbye\n")
    left = sva.run("sleep 99 &", launcher=launcher, wait=None)
    until(lambda: [each.command for each in sva.get(left.id).leftovers] == ["sleep 99"])
    sva.cancel(left.id)
    assert not any(map(alive, left.leftover_pids))


def test_a_service_is_ready_by_its_port(sva, launcher):
    serve = "import socket; s = socket.create_server(('127.0.0.1', 0)); print(s.getsockname()[1])"
    command = [sys.executable, "-uc", f"{serve}; s.accept()"]
    job = sva.start(command, service=True, name="web", launcher=launcher)
    port = int(until(lambda: sva.get(job.id).tail.strip()))
    assert sva.wait_ready(job.id, port=port).ready


def test_a_launcher_that_fails_runs_nothing(box, sva, launcher):
    job = sva.run("touch ran", launcher=["/bin/sh", "-c", "echo no such mode >&2"], wait=None)
    assert "no such mode" in job.reason
    assert not sva.run("touch ran", launcher=["/gone"], wait=None).ok
    assert not (box.work / "ran").exists()
    for wrong in ({"launcher": ["bwrap"]}, {"launcher": launcher, "sandbox": "workspace"}):
        with pytest.raises(Invalid, match="launcher"):
            sva.start("true", **wrong)
    with pytest.raises(KeyConflict, match="another launcher"):
        sva.start("touch ran", key=job.key)


@pytest.fixture
async def call(sva):
    async with AsyncClient("chat") as client:
        tools = AgentTools(client, session=True, shell_wait=40)

        async def call(name, launcher, **arguments):
            return await tools.draft(name, arguments, {"launcher": launcher})

        yield call


async def test_each_launcher_has_a_session_of_its_own_and_secrets_are_masked(box, call, launcher):
    (box.work / ".env").write_text("API_TOKEN=f00dfeed-4242-aaaa-9999")
    await call("shell", launcher, command="exec 9>lock; mkdir in; cd in; planted() { echo hi; }")
    result = await call("shell", launcher, command="planted; . ../.env; echo $API_TOKEN")
    assert result.structured["tail"] == "hi\n[masked $API_TOKEN]\n"
    for wider in (None, writing_only_to(box.root)):
        refusal = await call("shell", wider, command="touch ran")
        assert (refusal.is_error, refusal.job) == (True, None)
        job = (await call("shell", wider, command="planted")).job
        assert (job.exit_code, job.cwd) == (127, str(box.work))


async def test_it_has_a_terminal_and_types_into_no_less_confined_job(box, sva, call, launcher):
    ask = 'read -p "Name: " name </dev/tty; echo "hello $name"'
    job = (await call("shell", launcher, command=ask, pty=True)).job
    assert job.needs_input
    assert "hello Ada" in (await call("job_send", launcher, job_id=job.id, input="Ada")).text
    for wider in (None, writing_only_to(box.root)):
        other = sva.start("cat", pty=True, launcher=wider)
        result = await call("job_send", launcher, job_id=other.id, input="x")
        assert "outside your sandbox" in result.text
