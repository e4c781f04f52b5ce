"""A job starts as if from its caller's fresh terminal."""

import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from supervisord_agent_client import Invalid
from tests.harness import printed


def test_scripts_run_as_bash_runs_them(sva):
    scripts = [
        "cat <<'EOF'\n$not expanded\nEOF",
        "echo before # a trailing comment",
        "set -euo pipefail; false; echo unreachable",
        "exec printf '%s\\n' replaced",
        "a=(1 2); [[ ${a[1]} == 2 ]] && echo bashism \\\n continued",
    ]
    for script in scripts:
        expected = subprocess.run(["bash", "-c", script], capture_output=True, text=True)
        job = sva.run(script)
        assert (job.exit_code, job.tail) == (expected.returncode, expected.stdout), script


def test_a_script_can_be_a_whole_mebibyte(sva):
    assert sva.run("#".ljust((1 << 20) - 8, "x") + "\necho ok").tail == "ok\n"


def test_a_list_is_an_exact_argv(sva):
    words = ["a b", "", "$HOME", "'; touch injected #", "*", "line\nbreak", os.fsdecode(b"\xff")]
    job = sva.run(["printf", "%s\\0", *words])
    assert sva.read(job.id).split(b"\0")[:-1] == [os.fsencode(word) for word in words]
    assert sva.run(["no-such-program", "x"]).exit_code == 127


def test_the_callers_virtual_environment_is_the_jobs(box, monkeypatch):
    box.start_daemon(env={"DAEMONS_OWN": "secret"})
    sva = box.client()
    assert sva.run("true").ok
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "venv"], check=True)
    monkeypatch.setenv("PATH", f"{box.work}/venv/bin:{os.environ['PATH']}")
    assert sva.run("command -v python").tail == f"{box.work}/venv/bin/python\n"
    assert "DAEMONS_OWN" not in sva.run("env").tail


def test_env_replaces_and_extra_env_adds(sva):
    job = sva.run(
        "/usr/bin/env", env={"A": "1"}, extra_env={"B": "two=2", "SVA_JOB_ID": "a caller's"}
    )
    found = dict(line.split("=", 1) for line in job.tail.splitlines())
    for set_by_bash in ("PWD", "SHLVL", "_"):
        del found[set_by_bash]
    ours = {"SVA_JOB_ID": job.id, "SVA_ARTIFACTS": f"{job.dir}/artifacts"}
    assert found == {"A": "1", "B": "two=2"} | ours
    assert sva.run("echo ${B-unset}").tail == "unset\n"


def test_directories_and_variables_can_be_any_bytes(sva, monkeypatch):
    odd = os.fsdecode(b"caf\xe9 \n'")
    os.mkdir(odd)
    monkeypatch.setenv("ODD", odd)
    job = sva.run('printf %s "${PWD##*/}|$ODD"', cwd=odd)
    assert sva.read(job.id) == os.fsencode(f"{odd}|{odd}")


def test_the_umask_is_the_callers(sva):
    before = os.umask(0o027)
    try:
        assert sva.run("umask").tail == "0027\n"
    finally:
        os.umask(before)


def test_nothing_of_the_daemons_process_state_is_inherited(box):
    def as_from_a_careless_parent():
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR1, signal.SIGCHLD})
        resource.setrlimit(resource.RLIMIT_NOFILE, (512, hard_limit))

    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    with open(box.config) as stray:
        box.start_daemon(preexec_fn=as_from_a_careless_parent, pass_fds=[stray.fileno()])
    sva = box.client()
    for _ in ("a new keeper", "a reused one"):
        assert sva.run("exec ls /proc/self/fd").tail.split() == ["0", "1", "2", "3"]
    assert sva.run("trap -p; ulimit -n").tail == "512\n"
    masks = sva.run("exec grep -E 'SigBlk|SigIgn' /proc/self/status").tail.split()[1::2]
    assert masks == ["0" * 16] * 2
    job = sva.run("exec cut -d ' ' -f 5,6 /proc/self/stat")
    assert job.tail.split() == [str(job.pid)] * 2  # It leads its own group and session.
    assert sva.run("yes | head -1; echo ${PIPESTATUS[0]}").tail == "y\n141\n"


def test_a_missing_directory_is_refused_by_name(sva):
    with pytest.raises(Invalid, match="no-such-folder"):
        sva.start("true", cwd="no-such-folder")


def test_a_directory_deleted_while_queued_fails_the_job_by_name(box, gate):
    sva = box.serve(max_running=1)
    sva.start(f"{gate}")
    os.mkdir("doomed")
    job = sva.start("true", cwd="doomed")
    os.rmdir("doomed")
    gate.open()
    job = sva.wait(job.id)
    assert (job.state, job.exit_code) == ("failed", None)
    assert "doomed" in job.reason
    assert sva.run("true").ok


def test_nothing_waits_for_input(sva):
    assert sva.run("cat").ok
    assert sva.run("read x </dev/tty").state == "failed"


def test_an_environment_is_stored_only_while_it_is_needed(box, gate):
    def holders():
        files = [path for path in box.home.rglob("*") if path.is_file()]
        return [path.name for path in files if b"hunter2" in path.read_bytes()]

    sva = box.serve(max_running=1)
    secret = {"TOKEN": "hunter2"}
    printed(sva.start(f"echo up; {gate}", env=os.environ | secret), "up")
    assert holders() == []
    queued = sva.start("echo ${#TOKEN}", env=os.environ | secret)
    assert holders()
    gate.open()
    assert sva.wait(queued.id).tail == "7\n"
    assert holders() == []
    assert "hunter2" not in repr(list(sva.events(0, follow=False)))


def test_a_jobs_files_are_private(box, sva):
    job = sva.run("umask", umask=0)
    assert job.tail == "0000\n"
    for path in (box.home, box.home / "sva.db", *Path(job.dir).iterdir()):
        assert path.stat().st_mode & 0o077 == 0, path


def test_a_job_says_so_when_there_is_no_bash_and_runs_once_there_is(box):
    bash = box.root / "bash"
    (box.root / "sitecustomize.py").write_text(
        f"import shutil; shutil.which = lambda *_, **__: {str(bash)!r}"
    )
    box.start_daemon({"PYTHONPATH": str(box.root)})
    sva = box.client()
    job = sva.run("true")
    assert (job.state, "Install bash" in job.reason) == ("failed", True)
    no_path = os.environ | {"PATH": "/nowhere"}
    assert "Install bash" in box.cli("idle", "--exec", "true", env=no_path).stderr
    bash.symlink_to("/bin/bash")
    assert sva.run("true").exit_code == 0
