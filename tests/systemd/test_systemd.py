"""The daemon's side of being a service, as far as it shows without a running systemd."""

import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path
from resource import RLIMIT_FSIZE, setrlimit
from types import SimpleNamespace

import psutil
import pytest

from supervisord_agent.system import cgroups
from supervisord_agent.systemd import installation
from supervisord_agent.systemd.installation import Installation, Pause
from supervisord_agent_client import Invalid, systemd
from supervisord_agent_client._client import local
from supervisord_agent_client.home import Home
from tests.harness import SVA, keeper_of, pause, until
from tests.needs import require

UNIT = "supervisord-agent.service"


def test_the_daemon_reports_to_systemd_and_logs_for_the_journal(box, gate):
    manager = box.cleanup.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
    manager.bind("")  # The kernel picks an abstract name.
    manager.settimeout(30)
    box.log.touch()
    journal = box.log.stat()
    box.start_daemon(
        env={
            "NOTIFY_SOCKET": "@" + manager.getsockname()[1:].decode(),
            "WATCHDOG_USEC": "600000",
            "JOURNAL_STREAM": f"{journal.st_dev}:{journal.st_ino}",
        }
    )

    def hear(message):
        until(lambda: manager.recv(4096).decode().splitlines()[0] == message)

    assert manager.recv(4096) == b"READY=1"
    hear("STATUS=0 running, 0 queued")
    job = box.client().start(f"{gate}")
    hear("STATUS=1 running, 0 queued")
    hear("WATCHDOG=1")
    hear("WATCHDOG=1")
    for pid in (job.pid, keeper_of(job)):
        inherited = psutil.Process(pid).environ().keys()
        assert not inherited & {"NOTIFY_SOCKET", "WATCHDOG_USEC", "JOURNAL_STREAM"}
    box.daemon.terminate()
    hear("STOPPING=1")
    assert box.log.read_text().startswith("<6>Version ")


def test_taking_over_waits_for_a_daemon_that_is_slow_to_leave(box, sva, gate):
    job = sva.start(f"{gate}; exit 7")
    pause(box.daemon.pid)
    new = box.popen("daemon", "--take-over")
    assert "Taking over" in new.stderr.readline()
    assert "sva doctor" in new.stderr.readline()
    box.daemon.send_signal(signal.SIGCONT)
    assert box.daemon.wait(60) == 0
    until(box.listening)
    gate.open()
    assert (sva.wait(job.id).exit_code, sva.status().pid) == (7, new.pid)


def test_auto_start_goes_through_the_unit_for_its_home_alone(box, tools, monkeypatch):
    installed = box.cli("service", "install")
    assert installed.returncode == 0, installed.stderr
    assert "sudo loginctl enable-linger" in installed.stderr
    assert f"systemctl --user restart {UNIT}" in tools.calls()
    assert systemd.unit_serving(Home(box.root / "another")) is None

    start = " ".join(SVA) + " daemon --detach"
    tools.define("systemctl", f"SVA_SERVING=$SVA_HOME BY_UNIT=$XDG_RUNTIME_DIR {start}")
    sva = box.client(autostart=True)
    assert psutil.Process(sva.status().pid).environ()["BY_UNIT"] == f"/run/user/{os.geteuid()}"
    assert tools.calls()[-1] == f"systemctl --user start {UNIT}"

    box.cli("shutdown")
    tools.define("systemctl", "exit 1")
    assert "BY_UNIT" not in psutil.Process(sva.status().pid).environ()

    box.cli("shutdown")
    tools.define("systemctl", "exec sleep 99")
    monkeypatch.setattr(local, "_UNIT_TIMEOUT", 0.2)
    assert "BY_UNIT" not in psutil.Process(sva.status().pid).environ()


def test_a_unit_that_was_copied_by_hand_serves_the_default_home(box, tools):
    default = Home(Path.home() / ".local/state/supervisord-agent")
    assert systemd.unit_serving(default) is None
    wants = Path.home() / ".config/systemd/user/default.target.wants"
    wants.mkdir(parents=True)
    (wants / UNIT).touch()
    assert systemd.unit_serving(default).name == UNIT
    assert systemd.unit_serving(Home(box.home)) is None


def test_the_timer_follows_a_new_home_unless_it_was_disabled(box, tools):
    ours, moved = Installation(None), Home(box.root / "moved")
    ours.install(Home(), Pause("pause\nnow", 1.5))
    before = ours.check.drop_in.read_text()
    assert ours.timer in ours.install(moved, None)
    assert ours.check.drop_in.read_text() == before.replace(str(box.home), str(moved))
    (ours.timer.folder / "a.wants" / ours.timer.name).unlink()
    assert ours.install(Home(), None) == [ours.daemon]


def test_a_new_timer_counts_people_and_an_earlier_one_is_left_as_it_was(box, tools):
    ours = Installation(None)
    assert box.cli("service", "install", "--when-idle", "true").returncode == 0
    ours.install(Home(), None)
    written = ours.check.drop_in.read_text()
    assert "--users" in written
    ours.check.drop_in.write_text(written.replace(',"users":true', ""))
    ours.install(Home(), None)
    assert "--users" not in ours.check.drop_in.read_text()


def test_writing_over_the_shipped_units_keeps_them(box, monkeypatch):
    shipped = shutil.copytree(installation._SHIPPED, box.root / "shipped")
    before = (shipped / UNIT).read_text()
    monkeypatch.setattr(installation, "_SHIPPED", shipped)
    Installation(None).write(shipped, Home(), None)
    assert (shipped / UNIT).read_text() == before


def test_an_installation_that_cannot_write_leaves_the_last_one_whole(box):
    def files():
        return {path: path.read_text() for path in box.work.rglob("*") if path.is_file()}

    install = ("service", "install", "--to", box.work)
    assert box.cli(*install).returncode == 0
    before = files()
    refused = box.cli(*install, preexec_fn=lambda: setrlimit(RLIMIT_FSIZE, (99, 99)))
    assert (refused.returncode, "too large" in refused.stderr, files()) == (125, True, before)


def test_uninstall_keeps_only_the_users_own_changes(box, tools):
    ours, folder = Installation(None), Path.home() / ".config/systemd/user"
    assert ours.uninstall() == []
    ours.write(folder, Home(), Pause("true", 60))
    override = folder / f"{UNIT}.d/override.conf"
    override.touch()
    assert len(ours.uninstall()) == 3
    assert sorted(folder.rglob("*")) == [override.parent, override]


def test_nothing_is_installed_where_it_could_not_work(box, tools, monkeypatch):
    with pytest.raises(Invalid, match="unit's name"):
        Installation("../root")
    with pytest.raises(Invalid, match="no user"):
        Installation("nobody-of-this-name").home(None)
    box.configure(max_runing=1)
    with pytest.raises(Invalid, match="max_runing"):
        Installation(None).install(Home(), None)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "executable", "/home/o'brien/bin/python")
        with pytest.raises(Invalid, match="a quote"):
            Installation(None).write(Path.home(), Home(), None)
    assert "not UTF-8" in box.cli("service", "install", "--when-idle", "\udcff").stderr
    tools.define("systemctl", "echo Failed to connect to bus >&2; exit 1")
    refused = box.cli("service", "install")
    assert (refused.returncode, "Failed to connect to bus" in refused.stderr) == (125, True)
    assert not list(Path.home().iterdir())


def test_systemd_reads_the_users_text_as_text(box):
    require(shutil.which("systemd-analyze"), "systemd-analyze")
    home = Home(box.root / 'a "b" %h $HOME \\ é')
    command = 'echo "%n" $USER ; \\\nExecStartPost=/bin/false\n'
    Installation("root").write(box.work, home, Pause(command, 1.5))
    verified = subprocess.run(
        ["systemd-analyze", "verify", "supervisord-agent-idle@root.service"],
        env=os.environ | {"SYSTEMD_UNIT_PATH": f"{box.work}:", "SYSTEMD_LOG_LEVEL": "debug"},
        capture_output=True,
        text=True,
    )
    assert verified.returncode == 0, verified.stderr
    understood = [line.strip() for line in verified.stdout.splitlines()]
    assert f"Environment: SVA_HOME={home}" in understood
    assert "-> ExecStartPost:" not in understood
    (line,) = [line for line in understood if line.startswith("Command Line:")]
    assert line.endswith(r'''"--exec=echo \"%n\" \$USER ; \\\nExecStartPost=/bin/false\n"''')


def test_each_obstacle_to_a_limit_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(cgroups, "BOOTED", tmp_path / "booted")
    monkeypatch.setattr(cgroups, "_CGROUPS", tmp_path)
    monkeypatch.setattr(cgroups, "runtime_folder", lambda: ".")
    monkeypatch.chdir(tmp_path)
    assert "does not run systemd" in cgroups.obstacle(["memory"]).cause
    cgroups.BOOTED.mkdir()
    assert "cgroup v1" in cgroups.obstacle(["memory"]).cause
    (tmp_path / "cgroup.controllers").touch()
    assert "enable-linger" in cgroups.obstacle(["memory"]).fix
    manager = tmp_path / f"user.slice/user-{os.geteuid()}.slice/user@{os.geteuid()}.service"
    manager.mkdir(parents=True)
    (manager / "cgroup.controllers").write_text("cpuset memory pids\n")
    assert "the cpu controller" in cgroups.obstacle(["memory", "cpu"]).cause
    monkeypatch.setattr(psutil, "swap_memory", lambda: SimpleNamespace(total=1 << 30))
    assert "swapaccount" in cgroups.obstacle(["memory"]).fix
    (manager / "memory.swap.max").touch()
    assert "dbus-user-session" in cgroups.obstacle(["memory"]).fix
    with socket.socket(socket.AF_UNIX) as bus:
        bus.bind("bus")
        bus.listen()
        assert cgroups.obstacle(["memory", "max_processes"]) is None


def serve_with(box, obstacle):
    """A daemon that finds this obstacle to any limit, whatever this machine can do."""
    program = (
        "from unittest import mock\n"
        "from supervisord_agent import cli\n"
        f"from {cgroups.__name__} import Obstacle\n"
        f"mock.patch('{cgroups.__name__}.obstacle', return_value={obstacle!r}).start()\n"
        "cli.main()"
    )
    command = [sys.executable, "-c", program, "daemon", "--detach", f"--home={box.home}"]
    subprocess.run(command, env=Home().serving_environment(), check=True)
    return box.client()


def test_a_limit_that_cannot_be_enforced_is_refused(box):
    sva = serve_with(box, cgroups.Obstacle("No cgroups.", "Get some."))
    with pytest.raises(Invalid, match=r"enforce memory and cpu.* No cgroups\. Get some\."):
        sva.start("true", memory="1G", cpu=2, key="k")
    with pytest.raises(Invalid, match="enforce max_processes"):
        sva.add_schedule("nightly", "0 3 * * *", "true", max_processes=9)
    assert (sva.pick_up("k"), sva.schedules()) == (None, [])


def test_a_job_never_runs_without_its_limits(box, tools):
    sva = serve_with(box, None)
    for systemd_run, reason in {
        "echo Failed to connect to bus >&2; exit 1": "gave it no scope",
        'while [[ $1 = --* ]]; do shift; done; exec "$@"': "did not move it into its scope",
    }.items():
        tools.define("systemd-run", systemd_run)
        job = sva.run("touch ran", memory="1G", cpu=0.5, extra_env={"SECRET": "hush"}, wait=None)
        assert (job.state, job.exit_code, Path("ran").exists()) == ("failed", None, False)
        assert reason in job.reason
        assert ("Failed to connect" in job.tail) == ("no scope" in reason)
        until(lambda job=job: any(f"stop sva-{job.id}" in call for call in tools.calls()))
    assert "--property=MemoryMax=1073741824 --property=MemorySwapMax=0" in tools.calls()[0]
    assert "--property=CPUQuota=50.0%" in tools.calls()[0]
    assert "hush" not in "".join(tools.calls())
    assert sva.run("true", wait=None).ok


@pytest.mark.usefixtures("bubblewrap_works")
def test_a_sandboxed_job_never_runs_without_its_limits(box, tools):
    tools.define("systemd-run", 'while [[ $1 = --* ]]; do shift; done; exec "$@"')
    job = serve_with(box, None).run("touch ran", memory="1G", sandbox="workspace", wait=None)
    assert (job.state, job.exit_code, Path("ran").exists()) == ("failed", None, False)
    assert "did not move it into its scope" in job.reason
    until(lambda: any(f"stop sva-{job.id}" in call for call in tools.calls()))
