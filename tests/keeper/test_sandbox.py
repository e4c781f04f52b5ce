"""Jobs under bubblewrap: what they cannot do, and that everything else still works."""

import os
import shlex
import signal
import socket
import sys
from pathlib import Path

import psutil
import pytest

from supervisord_agent.keeper.sandbox import mount_table, probe
from supervisord_agent_client import DuplicateJob, Invalid, KeyConflict, OutputExpired
from tests import sandboxes
from tests.compatibility import releases
from tests.harness import alive, keeper_of, kill, named, printed, until

pytestmark = pytest.mark.usefixtures("bubblewrap_works")

PYTHON = os.path.realpath(sys.executable)


def run(sva, command, sandbox="workspace", **options):
    return sva.run(command, wait=None, sandbox=sandbox, **options)


def succeeding(sva, commands, **options):
    """Those of the commands that succeed in a sandbox."""
    script = "\n".join(f"({each}) &>/dev/null && echo {shlex.quote(each)}" for each in commands)
    job = run(sva, f"{script}\ntrue", **options)
    assert job.ok, job
    return job.tail.splitlines()


def python(code):
    return shlex.join([PYTHON, "-c", code])


def test_it_writes_only_to_its_workspace_tmp_result_files_and_writable_paths(box, sva):
    (extra := box.root / "extra").mkdir()
    allowed = ["touch a", f"touch {extra}/b", "touch $SVA_ARTIFACTS/c", "mktemp", "ls /usr"]
    denied = [f"test -w {Path(__file__).parent}", "test -w ~", "test -w /proc/sys/vm/swappiness"]
    private = [f"touch {box.root}/private"]
    done = succeeding(sva, allowed + denied + private, writable=extra, extra_env={"TMPDIR": "/no"})
    assert done == allowed + private
    assert (box.work / "a").exists()
    assert (extra / "b").exists()
    assert not (box.root / "private").exists()


def test_it_has_no_capability_no_stray_descriptor_and_ordinary_signals(sva):
    script = "grep -E '^Sig(Blk|Ign)' /proc/self/status; ls /proc/self/fd; umask; cat; echo $A"
    options = {"watch_pipelines": True, "umask": 0o027, "extra_env": {"A": "é"}}
    assert run(sva, script, **options).tail == run(sva, script, None, **options).tail
    assert run(sva, "grep CapEff /proc/self/status").tail.split()[1] == "0" * 16


@pytest.mark.parametrize("workspace", ["work", "."])
def test_it_sees_no_daemon_and_no_other_job_and_cannot_forge_its_own_files(box, sva, workspace):
    other = sva.run("echo secret", wait=None)
    own = "${SVA_ARTIFACTS%/*}"
    attempts = [
        f"test -e {box.home}/control.sock",
        f"test -e {box.home}/keepers",
        f"cat {other.dir}/output",
        f"kill -0 {box.daemon.pid}",
        f"touch {box.home}/new",
        f"mv {box.home} {box.home}.old",
        f"test -w {box.config}",
        f"echo 0 > {own}/exit",
        f"echo true >> {own}/command",
        f"ln -sf {other.dir}/output {own}/pipelines",
        "rmdir $SVA_ARTIFACTS",
    ]
    assert succeeding(sva, attempts, workspace=box.root / workspace) == []


def test_a_workspace_that_is_the_users_home_does_not_give_away_svas_own_files(box, monkeypatch):
    for name in ("SVA_CONFIG", "XDG_CONFIG_HOME", "XDG_STATE_HOME"):
        monkeypatch.delenv(name, raising=False)
    (runtime := box.work / "runtime").mkdir()
    (runtime / "bus").touch()
    box.start_daemon(env={"HOME": str(box.work), "XDG_RUNTIME_DIR": str(runtime)})
    attempts = [
        "touch .config/supervisord-agent/config.toml",
        "mkdir .config/systemd/user",
        "touch .local/state/supervisord-agent/sva.db",
        "mv .config moved",
        "mv .local/state moved",
        "test -e runtime/bus",
        "touch .config/mine",
    ]
    assert succeeding(box.client(), attempts) == ["touch .config/mine"]


def test_svas_own_code_is_read_only_unless_it_is_named(sva):
    package = releases.PROJECT / "supervisord_agent"
    checks = [f"test -w {releases.PROJECT}", f"test -w {package}"]
    assert succeeding(sva, checks, cwd=releases.PROJECT) == checks[:1]
    assert succeeding(sva, checks, cwd=releases.PROJECT, writable=package) == checks


def test_a_job_cannot_redirect_a_writable_path_for_the_next(box, sva):
    (box.work / "cache").mkdir()
    assert run(sva, f"rmdir cache && ln -s {box.root} cache", writable="cache").ok
    job = run(sva, "touch ran", writable="cache")
    assert (job.state, job.exit_code) == ("failed", None)
    assert "Use the real path" in job.reason
    assert not (box.work / "ran").exists()


def test_paths_that_cannot_be_used_are_named(box, sva):
    assert "does not exist. Create it" in run(sva, "true", writable="missing").reason
    assert "is in sva's home" in run(sva, "true", writable=box.home / "jobs").reason
    assert "the sandbox hides" in run(sva, "true", cwd=box.home / "keepers", workspace=".").reason
    with pytest.raises(Invalid, match="Give sandbox too"):
        sva.start("true", writable=".")
    with pytest.raises(Invalid, match="empty path"):
        sva.start("true", sandbox="workspace", writable=[""])
    with pytest.raises(Invalid, match="sandbox"):
        sva.start("true", sandbox="strict")


def test_the_jobs_variables_do_not_act_outside_the_sandbox(box, sva):
    job = run(sva, "true", extra_env={"LD_DEBUG": "libs", "LD_DEBUG_OUTPUT": f"{box.root}/ld"})
    assert job.ok
    assert list(box.root.glob("ld.*")) == []


def test_offline_cuts_the_network(sva):
    with socket.create_server(("127.0.0.1", 0)) as server:
        connect = f"exec 3<>/dev/tcp/127.0.0.1/{server.getsockname()[1]}"
        assert run(sva, connect).ok
        assert not run(sva, connect, "offline").ok


@pytest.mark.parametrize(
    ("script", "code", "number"),
    [("exit 0", 0, None), ("exit 143", 143, None), ("kill $$", 143, 15), ("kill -9 0", 137, 9)],
)
def test_exit_codes_and_signals_are_the_shells_own(sva, script, code, number):
    job = run(sva, f"kill -INT 1; kill -9 1; echo out; echo err >&2; {script}", stderr="separate")
    assert (job.exit_code, job.signal, job.tail, job.leftover_pids) == (code, number, "out\n", [])
    assert job.cpu_seconds > 0
    assert sva.read(job.id, stream="stderr") == b"err\n"


def test_a_signal_reaches_the_shell_whose_pid_is_shown(sva):
    job = sva.start("trap 'exit 3' USR1; echo ready; sleep 99 & wait", sandbox="workspace")
    printed(job, "ready")
    assert psutil.Process(job.pid).name() == "bash"
    until(lambda: sva.get(job.id).usage.processes == 2)
    sva.signal(job.id, "USR1")
    assert sva.wait(job.id).exit_code == 3


def test_a_cancel_gives_every_process_its_term_and_time_to_act_on_it(box, sva):
    child = "trap 'sleep 0.3; echo child; exit' TERM; echo ready; sleep 99 & wait"
    script = (
        f"trap 'exit 9' TERM; SVA_SERVING={box.home} setsid bash -c {shlex.quote(child)} & wait"
    )
    job = sva.start(script, sandbox="workspace")
    printed(job, "ready")
    job = sva.cancel(job.id, grace=30)
    assert (job.state, job.exit_code, job.tail) == ("cancelled", 9, "ready\nchild\n")
    assert named("bwrap") == []


def test_a_job_that_ignores_term_is_killed_and_a_time_limit_holds(sva):
    job = sva.start("trap '' TERM; echo ready; sleep 99", sandbox="workspace")
    printed(job, "ready")
    assert sva.cancel(job.id, grace=0).signal == signal.SIGKILL
    job = run(sva, "sleep 99", timeout=0.2)
    assert (job.state, job.signal, job.leftover_pids) == ("timed_out", signal.SIGTERM, [])


def test_leftovers_run_on_until_they_are_cancelled(sva):
    job = run(sva, "sleep 99 & exit 4")
    assert job.exit_code == 4
    (pid,) = job.leftover_pids
    until(lambda: [each.command for each in sva.get(job.id).leftovers] == ["sleep 99"])
    assert not sva.get(job.id).leftovers[0].detached
    assert sva.cancel(job.id).leftover_pids == []
    assert not alive(pid)


def test_a_terminal_has_prompts_job_control_and_ctrl_c(sva):
    script = "tty; read -p 'Name? ' name </dev/tty; echo hi $name; PS1='$ ' exec bash --norc"
    job = sva.start(script, pty=True, sandbox="workspace")
    assert sva.wait(job.id, 30, or_input=True).prompt.strip() == "Name?"
    sva.send(job.id, "Ann\n")
    printed(job, "hi Ann")
    until(lambda: sva.get(job.id).needs_input)
    sva.send(job.id, "sleep 99\n")
    until(lambda: named("sleep"))
    sva.send(job.id, keys="ctrl-c")
    until(lambda: not named("sleep"))
    sva.send(job.id, "exit 5\n")
    job = sva.wait(job.id)
    assert job.exit_code == 5
    assert job.tail.startswith("/dev/console\n")
    assert "job control" not in job.tail


def test_a_pipe_takes_input(sva):
    job = sva.start("cat", stdin=True, sandbox="offline")
    assert sva.wait(job.id, 30, or_input=True).needs_input
    sva.send(job.id, "hello\n", eof=True)
    assert sva.wait(job.id).tail == "hello\n"


def test_a_service_becomes_ready_by_http_and_offline_says_why_not(sva):
    server = python(
        "import http.server as h; h.test(h.SimpleHTTPRequestHandler, port=0, bind='127.0.0.1')"
    )
    job = sva.start(server, service=True, name="web", sandbox="workspace")
    (port,) = until(lambda: sva.get(job.id).usage.ports)
    assert sva.wait_ready(job.id, port=port, http="/").ready
    with pytest.raises(DuplicateJob, match="other sandbox options"):
        sva.start(server, service=True, name="web", sandbox="offline")

    job = sva.start("echo up; sleep 99", service=True, name="cut off", sandbox="offline")
    with pytest.raises(Invalid, match="is offline"):
        sva.wait_ready(job.id, port=port)
    assert sva.wait_ready(job.id, log="up").ready


def test_retries_restarts_and_schedules_keep_the_sandbox(box, sva):
    script = f"test -e {box.home}/sva.db || echo confined >> log; false"
    job = run(sva, script, retries=1, retry_delay=0)
    assert sva.wait(sva.restart(job.id).id).workspace == str(box.work)
    sva.add_schedule("often", "* * * * *", script, sandbox="workspace")
    box.stop_daemon()
    with box.database() as db:
        db.execute("UPDATE schedules SET next_due = '2020-01-01T00:00:00.000000Z'")
    box.start_daemon()
    assert sva.wait(until(lambda: sva.schedules()[0].last_job_id)).sandbox == "workspace"
    assert (box.work / "log").read_text().count("confined") >= 5


def test_a_key_stands_for_the_sandbox_too(sva):
    plain, confined = run(sva, "true", None, key="a"), run(sva, "true", key="b")
    assert run(sva, "true", None, key="a").id == plain.id
    assert run(sva, "true", key="b", workspace=".").id == confined.id
    for key, sandbox in ("a", "workspace"), ("b", None), ("b", "offline"):
        with pytest.raises(KeyConflict, match="other sandbox options"):
            run(sva, "true", sandbox, key=key)


def test_it_outlives_the_daemon(box, sva):
    gate = box.gate("work/gate")
    job = sva.start(f"echo before; {gate}; exit 7", sandbox="workspace")
    printed(job, "before")
    box.restart_daemon()
    assert sva.get(job.id).pid == job.pid
    gate.open()
    assert sva.wait(job.id).exit_code == 7


def test_a_lost_job_leaves_nothing(sva):
    job = sva.start("(env -i setsid sleep 99 &); echo ready; sleep 99", sandbox="workspace")
    printed(job, "ready")
    kill(keeper_of(job))
    assert sva.wait(job.id).state == "lost"
    until(lambda: not named("sleep") and not named("bwrap"))


def test_failed_stages_are_reported(sva):
    (stage,) = run(sva, "false | cat", watch_pipelines=True).failed_stages
    assert stage.program == "false"


def test_links_in_result_files_lead_nowhere_that_the_job_could_not_write(box, sva):
    secret = f"{sva.run('echo secret', wait=None).dir}/output"
    script = f"""
        echo mine > out.txt; ln -s $PWD/out.txt $SVA_ARTIFACTS/near; echo 1 > $SVA_ARTIFACTS/own
        ln -s {secret} $SVA_ARTIFACTS/far; ln -s {secret} far.txt"""
    job = run(sva, script, artifacts="*.txt", workspace=box.root)
    assert [each["path"] for each in job.artifacts] == ["near", "out.txt", "own"]
    assert "are not listed" in job.reason
    sva.download(job.id, "near", box.root / "copy")
    assert (box.root / "copy").read_text() == "mine\n"

    assert run(sva, f"ln -sf {secret} out.txt").ok
    with pytest.raises(OutputExpired, match="replaced by a link"):
        sva.download(job.id, "out.txt", box.root / "copy")


def test_the_command_line_has_the_flags(box, sva):
    flags = ["--sandbox", "offline", "--writable", "..", "--writable", "."]
    job = box.json("run", *flags, "--", "touch ../made")
    assert (job["exit_code"], job["sandbox"], len(job["writable"])) == (0, "offline", 2)
    assert (box.root / "made").exists()


def run_through_a_daemon_in(box, *flags):
    prefix = sandboxes.usable(["bwrap", "--dev-bind", "/", "/", *flags])
    return sandboxes.sva_in(prefix, "run", "--sandbox", "workspace", "--", "touch ran")


def test_an_ordinary_users_daemon_that_is_itself_confined_can_make_a_sandbox(box):
    flags = ["--unshare-user", "--uid", "1234", "--unshare-net"]
    assert run_through_a_daemon_in(box, *flags).returncode == 0
    assert (box.work / "ran").exists()


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        (["--ro-bind", "/etc/passwd", "/usr/bin/bwrap"], "apt install bubblewrap"),
        (["--unshare-user", "--disable-userns"], "user.max_user_namespaces"),
    ],
)
def test_where_it_cannot_be_enforced_the_job_is_refused(box, flags, advice):
    refused = run_through_a_daemon_in(box, *flags)
    assert refused.returncode == 125
    assert advice in refused.stderr
    assert box.client().list() == []


@pytest.mark.parametrize(
    ("version", "restricted", "advice"),
    [
        ("0.3.3", 0, "is bubblewrap 0.3.3, and sva needs 0.4.0 or later"),
        ("0.10.0", 0, "user.max_user_namespaces"),
        ("0.9.0", 1, "apparmor_parser -r /etc/apparmor.d/bwrap-userns-restrict"),
    ],
)
def test_an_old_or_restricted_bubblewrap_gets_its_own_advice(
    tmp_path, monkeypatch, version, restricted, advice
):
    program, switch = tmp_path / "bwrap", tmp_path / "switch"
    program.write_text(f'#!/bin/sh\n[ "$1" = --version ] && echo bubblewrap {version}\n')
    program.chmod(0o755)
    switch.write_text(f"{restricted}\n")
    monkeypatch.setattr(mount_table, "_FOLDERS", [tmp_path])
    monkeypatch.setattr(probe, "_APPARMOR_SWITCH", switch)
    assert advice in probe.obstacle(offline=False)
    assert "apparmor_restrict" not in probe.obstacle(offline=False)
