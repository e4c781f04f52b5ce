"""A harness's own shell, handed over to sva. The test plays the harness and its plugin."""

import json
import os
import pty
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path
from uuid import uuid4

import psutil
import pytest

from supervisord_agent.harnesses import profiles
from supervisord_agent.harnesses.builtin import Support
from supervisord_agent.harnesses.setup.choices import Choices
from supervisord_agent.harnesses.setup.plugin import write
from supervisord_agent.system import processes
from supervisord_agent_client.protocol.conversation import InheritCalls
from tests.harness import keeper_of, kill, printed, until

SECRET = "ghp_x7Kq2mVb9LpTz4Rw8NcY3dHs6JfA1uEo5GiB"
WHERE = "echo ${SVA_JOB_ID-no job}"


class Harness:
    def __init__(self, box):
        self.box = box
        self.support = profiles.load("claude-code").builtin_shell
        self.support.obstacle_file.parent.mkdir(parents=True)
        for name, target in self.support.links.items():
            (self.support.plugin_folder / name).symlink_to(target)
        box.start_daemon()
        self.blank = self.ask(version=self.support.tested_version)
        self.sva = box.client(self.blank["owner"])

    def ask(self, **question):
        question = json.dumps({"session_id": "one"} | question)
        done = self.box.cli("builtin-shell", "--harness=claude-code", input=question)
        return json.loads(done.stdout)

    def call(self, command, key=None, ticket={}, wrapper=(), before=":", handover=None):  # noqa: B006
        handover = handover or self.support.handover_script()
        call = {"key": key or uuid4().hex, "command": command, "handover": handover}
        with open(file := f"{self.blank['folder']}/{uuid4().hex}", "w") as opened:
            json.dump(self.blank | {"call": call} | ticket, opened)
        script = f"{before} && {handover}\n: && eval {shlex.quote(command)}"
        shell = subprocess.Popen(
            [*wrapper, "/bin/bash", "-c", script],
            env=os.environ | {"SVA_CALL": file, "GITHUB_TOKEN": SECRET},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        return self.box.cleanup.enter_context(shell)

    def call_as_opencode(self, command, **call):
        """Its shell reads the plugin's start-up file, and gets the command as it is."""
        plugin = profiles.load("opencode")
        for name, text in plugin.files(Choices([], [], trust=False)).items():
            write(plugin.folder / name, text)
        for name, target in plugin.builtin_shell.links.items():
            (plugin.folder / name).symlink_to(target)
        own = dict.fromkeys(["BASH_ENV", "SVA_BASH_ENV", "SVA_ZDOTDIR", "SVA_COMMAND"])
        call |= {"key": "k", "command": command, "is_bare": True, "env": own}
        write(file := Path(self.blank["folder"], "k"), self.blank | {"call": call})
        ours = {"SVA_CALL": file, "SVA_COMMAND": command, "SVA_BASH_ENV": "", "SVA_ZDOTDIR": ""}
        env = os.environ | ours | {"BASH_ENV": plugin.folder / "shell/.zshenv"}
        shell = subprocess.Popen(
            ["/bin/bash", "-c", command], env=env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
        )
        return self.box.cleanup.enter_context(shell)

    def run(self, command, **how):
        return outcome(self.call(command, **how))

    def begin(self, command, **how):
        shell = self.call(f"echo begun; {command}", **how)
        assert shell.stdout.readline() == b"begun\n"
        return shell, self.sva.list()[0]

    def another_process(self, **options):
        process = subprocess.Popen(["sleep", "600"], **options)
        self.box.cleanup.callback(process.wait)
        self.box.cleanup.callback(process.kill)
        found = processes.inspect(process.pid)
        identity = {"pid": found.pid, "start_ticks": found.start_ticks}
        return process, {"harness": identity | {"had_terminal": bool(found.terminal)}}


def outcome(shell):
    return shell.stdout.read().decode(errors="surrogateescape"), shell.wait(30)


@pytest.fixture
def harness(box, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(box.root / "data"))
    return Harness(box)


def test_a_call_is_a_job_with_its_key_and_leaves_nothing_unread(harness):
    command = f"{WHERE}; exit 3"
    output, code = harness.run(command, key="call-7")
    job = harness.sva.pick_up("call-7")
    assert (output, code) == (f"{job.id}\n", 3)
    assert (job.command, job.exit_code) == (command, 3)
    assert harness.sva.list(unread=True) == []
    assert os.listdir(harness.blank["folder"]) == []


def test_the_job_has_all_that_the_shell_had(harness):
    shows = "f; umask; ulimit -Sn; pwd; echo $0 ${SVA_CALL-}; nothing; printf '\\xff\\0\\r'"
    how = {
        "wrapper": ["sh", "-c", 'cd /usr; umask 027; ulimit -Sn 1500; exec "$@"', "sh"],
        "before": "f() { echo mine; }; set -u",
    }
    expected = "mine\n0027\n1500\n/usr\n/bin/bash\n/bin/bash: line 1: nothing: command not found\n"
    output, _ = harness.run(shows, **how)
    assert output.replace("bash: nothing", "bash: line 1: nothing") == f"{expected}\udcff\0\r"
    assert harness.sva.list()[0].command == shows


def test_output_of_any_size_arrives_whole(harness):
    output, code = harness.run("seq 1500000")
    assert (output, code) == ("".join(f"{n}\n" for n in range(1, 1500001)), 0)


def test_a_secret_is_masked_even_if_it_comes_in_two_halves(harness, gate):
    shell, job = harness.begin(
        f"printf 'is %s' ${{GITHUB_TOKEN::20}}; {gate}; echo ${{GITHUB_TOKEN:20}}"
    )
    assert shell.stdout.read(3) == b"is "
    gate.open()
    assert outcome(shell) == ("[masked $GITHUB_TOKEN]\n", 0)
    assert SECRET in harness.sva.get(job.id).tail


def test_a_secret_is_masked_though_its_label_was_streamed_before_it(harness, gate):
    shell, _ = harness.begin(f"printf 'token: q7X'; {gate}; echo zR3Ky9Z4f9A7c1d2e")
    assert shell.stdout.read(7) == b"token: "
    gate.open()
    assert outcome(shell) == ("[masked $SECRET]\n", 0)


def test_a_secret_that_the_command_gains_is_masked(harness):
    command = "export NEW_TOKEN=$(rev <<<$GITHUB_TOKEN); echo $NEW_TOKEN"
    assert harness.run(command) == ("[masked $NEW_TOKEN]\n", 0)


def test_a_command_that_holds_a_mask_runs_nowhere(harness, box):
    output, code = harness.run("echo 'TOKEN=[masked $GITHUB_TOKEN]' > .env")
    assert ("stands for a secret" in output, code) == (True, 1)
    assert not (box.work / ".env").exists()


def test_a_call_waits_for_no_slot_and_is_no_duplicate(harness, box, gate):
    assert box.cli("queue", "set", "default", "--slots=1").returncode == 0
    shells = [harness.begin(str(gate))[0] for _ in range(2)]
    gate.open()
    assert list(map(outcome, shells)) == [("", 0)] * 2


def test_a_call_outlasts_the_daemon_and_repeats_no_output(harness, box, gate):
    shell, _ = harness.begin(f"{gate}; echo ended; exit 4")
    box.stop_daemon()
    gate.open()
    assert outcome(shell) == ("ended\n", 4)
    assert len(harness.sva.list()) == 1


def test_a_signal_from_the_harness_cancels_the_job_and_wakes_nobody(harness, gate):
    shell, job = harness.begin(str(gate))
    os.killpg(shell.pid, signal.SIGTERM)
    outcome(shell)
    assert harness.sva.get(job.id).state == "cancelled"
    assert harness.sva.list(unread=True) == []


def test_a_command_that_kills_every_python_does_not_reach_the_shim_or_the_keeper(harness, gate):
    shell, job = harness.begin(f"{gate}; exit 3")
    (shim,) = psutil.Process(shell.pid).children()
    for process in shim, psutil.Process(keeper_of(job)):
        assert "python" not in " ".join([process.name(), *process.cmdline()])
    shim.terminate()
    gate.open()
    assert outcome(shell) == ("", 3)


def test_a_killed_shim_gives_no_false_result(harness, gate):
    shell, job = harness.begin(f"{gate}; exit 3")
    psutil.Process(shell.pid).children()[0].kill()
    output, code = outcome(shell)
    assert ("This is not the result" in output, code) == (True, 125)
    gate.open()
    assert [(each.id, each.exit_code) for each in harness.sva.inbox(wait=30)] == [(job.id, 3)]


def test_a_script_that_the_harness_passes_in_a_variable_is_a_job_too(harness):
    hiding = ["bash", "-c", """SCRIPT=$3 exec "$1" -c 'eval "$SCRIPT"'""", "bash"]
    assert harness.run(WHERE, wrapper=hiding) == (f"{harness.sva.list()[0].id}\n", 0)


def test_in_opencode_no_process_has_the_command_among_its_arguments(harness):
    assert outcome(harness.call_as_opencode(f"pgrep -f {uuid4().hex}")) == ("", 1)
    assert harness.sva.pick_up("k").exit_code == 1


def test_in_opencode_a_call_lasts_until_its_output_is_closed(harness):
    command = "(sleep 0.5; echo late) & sleep 600 &>/dev/null & exit 3"
    assert outcome(harness.call_as_opencode(command)) == ("late\n", 3)


def test_in_opencode_the_time_limit_holds_for_what_keeps_the_output_open(harness):
    output, _ = outcome(harness.call_as_opencode("sleep 600 &", timeout=0.5))
    assert "ended as timed_out" in output


def test_in_opencode_the_shell_runs_the_command_itself_if_the_daemon_refuses(harness):
    command = "echo $0 $# ${SVA_JOB_ID-no job} ${SVA_COMMAND-} ${BASH_ENV-}; exit 3"
    assert outcome(harness.call_as_opencode(command, timeout=0)) == ("/bin/bash 0 no job\n", 3)


def test_a_call_that_waits_for_a_hold_says_so(harness):
    assert harness.sva.idle(hold=600).idle
    shell = harness.call("echo ran")
    assert b"hold" in shell.stdout.readline()
    harness.sva.release()
    assert outcome(shell) == ("ran\n", 0)


def test_a_call_returns_although_its_result_cannot_be_stored(harness, box, gate):
    shell, _ = harness.begin(f"{gate}; exit 3")
    daemon = psutil.Process(box.daemon.pid)
    usual = daemon.rlimit(psutil.RLIMIT_FSIZE)
    daemon.rlimit(psutil.RLIMIT_FSIZE, (1, usual[1]))
    gate.open()
    output, code = outcome(shell)
    daemon.rlimit(psutil.RLIMIT_FSIZE, usual)
    assert ("Its record waits" in output, code) == (True, 3)


def test_a_harness_that_takes_over_a_conversation_gets_its_results(harness, gate):
    process, ticket = harness.another_process()
    shell, _ = harness.begin(str(gate), ticket=ticket)
    kill(process.pid)
    harness.sva._request(InheritCalls(os.getpid()))
    gate.open()
    assert outcome(shell) == ("", 0)
    assert harness.sva.list(unread=True) == []


def test_the_job_goes_on_if_the_harness_stops_it_for_want_of_a_terminal(harness, gate):
    ours, theirs = pty.openpty()

    def take_the_terminal():
        os.login_tty(theirs)
        signal.signal(signal.SIGHUP, signal.SIG_IGN)

    _, ticket = harness.another_process(preexec_fn=take_the_terminal)
    shell, job = harness.begin(f"{gate}; exit 3", ticket=ticket)
    os.close(theirs)
    os.close(ours)
    os.killpg(shell.pid, signal.SIGTERM)
    outcome(shell)
    gate.open()
    assert [(each.id, each.exit_code) for each in harness.sva.inbox(wait=30)] == [(job.id, 3)]


def test_the_result_stays_unread_if_the_harness_has_died(harness, gate):
    process, ticket = harness.another_process()
    shell, job = harness.begin(f"{gate}; exit 3", ticket=ticket)
    kill(process.pid)
    gate.open()
    assert outcome(shell) == ("", 3)
    assert [each.id for each in harness.sva.inbox(wait=30)] == [job.id]


def test_the_job_goes_on_if_the_shell_is_killed_with_its_harness(harness, gate):
    process, ticket = harness.another_process()
    shell, job = harness.begin(f"{gate}; exit 3", ticket=ticket)
    kill(process.pid)
    shell.kill()
    outcome(shell)
    gate.open()
    assert [(each.id, each.exit_code) for each in harness.sva.inbox(wait=30)] == [(job.id, 3)]


def test_after_its_wait_a_call_returns_and_the_job_goes_on(harness, gate):
    output, code = harness.run(f"{gate}; exit 3", ticket={"wait": 0.5})
    (job,) = harness.sva.list()
    assert (f"Job {job.id} is STILL RUNNING" in output, code) == (True, 0)
    gate.open()
    assert [each.exit_code for each in harness.sva.inbox(wait=30)] == [3]


def test_a_headless_hook_does_not_wait_for_a_job_that_the_harness_follows(harness, box, gate):
    shell, job = harness.begin(str(gate))
    event = json.dumps({"hook_event_name": "Stop", "headless": True})
    assert box.cli("hook", f"--owner={job.owner}", input=event).returncode == 0
    gate.open()
    assert outcome(shell) == ("", 0)


def test_the_model_is_told_that_somebody_cancelled_its_command(harness, gate):
    shell, job = harness.begin(str(gate))
    harness.sva.cancel(job.id)
    output, code = outcome(shell)
    assert (f"job {job.id} ended as cancelled" in output, code) == (True, 143)


def test_a_call_that_comes_again_gets_its_unread_result(harness, box):
    process, ticket = harness.another_process()
    kill(process.pid)
    assert harness.run("echo once | tee -a runs", key="k", ticket=ticket) == ("once\n", 0)
    assert harness.run("echo once | tee -a runs", key="k") == ("once\n", 0)
    assert (box.work / "runs").read_text() == "once\n"


def test_a_new_call_with_an_old_id_never_gets_the_old_result(harness):
    harness.run(WHERE, key="k")
    assert harness.run(WHERE, key="k") == ("no job\n", 0)
    assert harness.run("echo other", key="k") == ("other\n", 0)


def test_a_daemon_is_started_if_there_is_none(harness, box):
    box.stop_daemon(signal.SIGTERM)
    assert harness.run(WHERE) == (f"{harness.sva.list()[0].id}\n", 0)


def test_the_shell_runs_the_command_itself_if_no_daemon_can_start(harness, box):
    box.stop_daemon(signal.SIGTERM)
    box.config.write_text("not TOML")
    assert harness.run(WHERE) == ("no job\n", 0)
    assert "could not be reached" in harness.support.obstacle_file.read_text()
    box.config.write_text("")


def test_the_shell_runs_the_command_itself_if_sva_is_gone(harness):
    gone = harness.support.handover_script().replace("-IS", "-IS -c 'import gone'")
    assert harness.run(f"{WHERE}; exit 3", handover=gone, before="set -e") == ("no job\n", 3)
    assert os.listdir(harness.blank["folder"]) == []


def test_a_command_that_may_have_started_is_not_run_again(harness, box):
    shell, _ = harness.begin("echo run >>runs; exec sleep 600")
    box.config.write_text("not TOML")
    box.stop_daemon()
    output, code = outcome(shell)
    assert ("may have started" in output, code) == (True, 125)
    assert (
        until(lambda: (box.work / "runs").exists() and (box.work / "runs").read_text()) == "run\n"
    )
    box.config.write_text("")


def test_a_shell_does_not_take_the_ticket_of_another_call(harness):
    other = {"call": {"key": "k", "command": "make deploy"}}
    assert harness.run(WHERE, ticket=other) == ("no job\n", 0)
    assert harness.sva.list() == []


@pytest.mark.usefixtures("bubblewrap_works")
def test_a_shell_in_a_sandbox_stays_there_even_if_sandboxed_callers_are_allowed(harness, box):
    box.configure(allow_sandboxed_callers=True)
    box.restart_daemon()
    sandbox = ["bwrap", "--bind", "/", "/", "--dev", "/dev", "--ro-bind", box.work, box.work]
    output, code = harness.run(f"touch {box.work}/out", wrapper=sandbox)
    assert ("Read-only" in output, code) == (True, 1)
    assert "sandbox" in harness.support.obstacle_file.read_text()


def test_a_long_result_has_its_cause(harness):
    harness.run("seq 50000; echo 'error: the cause'; seq 50000; exit 2", key="k")
    for brief, most in (False, 8000), (True, 2500):
        result = harness.ask(key="k", brief=brief)
        assert ("error: the cause" in result.partition("exit")[2], len(result) < most) == (
            True,
            True,
        )
    assert harness.ask(key="the harness ran this one") is None


@pytest.mark.parametrize(
    ("version", "is_known"),
    [("2.1.358", True), ("2.1.1000 (Claude Code)", True)]
    + [(each, False) for each in ("2.1.357", "2.2.0", "3.1.400", "")],
)
def test_only_the_tested_version_and_its_patches_are_known(version, is_known, tmp_path):
    assert (Support("2.1.358", tmp_path).version_obstacle(version) is None) == is_known


def test_an_unknown_version_gets_no_ticket(harness):
    assert harness.ask(version="9.0.0") is None
    assert "9.0.0" in harness.support.obstacle_file.read_text()


def test_the_new_error_of_a_server_in_the_background_follows_the_next_output(harness, gate):
    listen = "import socket, time; s = socket.create_server(('127.0.0.1', 0)); print('up', flush=1)"
    server = (
        f'{sys.executable} -c "{listen}; time.sleep(999)" & {gate}; echo "Error: $GITHUB_TOKEN"'
    )
    _, job = harness.begin(f"{server}; wait")
    printed(job, "up")
    gate.open()
    printed(job, "Error")
    logged = f"sva: The server {job.id} has logged: Error: [masked $GITHUB_TOKEN]"
    assert harness.run("echo 500") == (f"500\n\n{logged}\n", 0)
    assert harness.run("echo 500") == ("500\n", 0)


def test_a_failed_stage_and_a_kill_are_told(harness, way):
    output, code = outcome(
        harness.call_as_opencode("echo | grep x | cat; sh -c 'kill -9 $$' | cat")
    )
    assert code == 0
    assert re.search(
        r"sva: .*memory.* Inside a pipeline, `sh` failed with exit code 137\.\n$", output
    )
    assert re.search("sva: .*SIGKILL.*memory", harness.run("sh -c 'kill -9 $$'; exit $?")[0])
