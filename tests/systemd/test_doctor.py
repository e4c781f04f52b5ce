"""`sva doctor` finds each fault, and its fix mends it."""

import json
import os
import re
import signal
import sqlite3
import subprocess
from contextlib import closing
from types import SimpleNamespace

import pytest

from supervisord_agent import doctor
from supervisord_agent.systemd.installation import Installation
from supervisord_agent_client.home import Home
from tests.harness import SVA, pause
from tests.sandboxes import usable

pytestmark = pytest.mark.usefixtures("tools")


def check(name):
    return next(each for each in doctor.examine(Home()) if each.name == name)


def follow_advice(found):
    assert found.status == "fail"
    subprocess.run(re.search("`(.*?)`", found.fix)[1], shell=True, check=True)


def test_a_fresh_machine_is_healthy_and_left_untouched(box):
    report = box.json("doctor")
    assert report["ok"]
    assert [each["name"] for each in report["checks"]] == [
        *("permissions", "socket", "version", "troubles", "settings", "database"),
        *("schedules", "disk", "service", "lingering", "limits", "sandbox", "kernel"),
        *("bash", "sqlite", "systemd"),
    ]
    assert {tuple(each) for each in report["checks"]} == {("name", "status", "detail", "fix")}
    assert not box.home.exists()


def test_a_check_that_cannot_be_made_says_so(monkeypatch):
    monkeypatch.setattr(doctor, "_disk", lambda home, daemon: os.statvfs("/missing"))
    found = check("disk")
    assert (found.status, found.detail.startswith("Cannot check: ")) == ("fail", True), found


def test_a_fault_is_printed_with_its_fix(box):
    box.configure(max_runing=1)
    examined = box.cli("doctor")
    assert examined.returncode == 1
    assert re.search(r"^fail +settings .*max_running\?\n +fix +Correct", examined.stdout, re.M)


def test_it_says_when_other_commands_go_to_another_host(monkeypatch):
    monkeypatch.setenv("SVA_HOST", "far.invalid")
    assert (check("host").status, "far.invalid" in check("host").detail) == ("warn", True)


def test_it_says_when_other_commands_go_through_a_via_and_shows_none_of_it(monkeypatch):
    monkeypatch.setenv("SVA_VIA", "env TOKEN=hunter2")
    found = check("host")
    assert found.status == "warn"
    assert ("SVA_VIA" in found.detail, "hunter2" in repr(found)) == (True, False)


def test_permissions(box, monkeypatch):
    box.home = box.root / "it's $HOME"
    monkeypatch.setenv("SVA_HOME", str(box.home))
    box.home.touch()
    assert "not a folder" in check("permissions").detail
    box.home.unlink()
    box.home.mkdir()
    box.home.chmod(0o755)
    follow_advice(check("permissions"))
    assert check("permissions").status == "ok"
    with monkeypatch.context() as patch:
        patch.setattr(os, "geteuid", lambda: os.getuid() + 1)
        assert "chown" in check("permissions").fix


def test_a_daemon_that_is_older_frozen_or_cut_off(box, sva, monkeypatch):
    assert str(box.daemon.pid) in check("socket").detail
    assert check("version").status == "ok"
    monkeypatch.setattr(doctor, "__version__", "99.0")
    assert check("version").status == "warn"

    monkeypatch.setattr(doctor, "_TIMEOUT", 2)
    pause(box.daemon.pid)
    frozen = check("socket")
    box.daemon.send_signal(signal.SIGCONT)
    assert "no answer" in frozen.detail
    assert f"kill -9 {box.daemon.pid}" in frozen.fix

    pause(box.daemon.pid)  # Or it would notice, and stop by itself.
    (box.home / "control.sock").unlink()
    follow_advice(check("socket"))
    assert box.daemon.wait(30) == -signal.SIGKILL
    assert check("socket").status == "ok"


def test_the_database(box, sva):
    assert check("database").status == "ok"
    box.stop_daemon(signal.SIGTERM)
    database = box.home / "sva.db"
    sound = database.read_bytes()
    with closing(sqlite3.connect(database)) as db:
        db.execute("PRAGMA user_version = 999")
    assert "schema version 999" in check("database").detail
    for damaged in (b"not a database" * 999, sound[:-1024] + b"\xff" * 1024):
        database.write_bytes(damaged)
        found = check("database")
        assert (found.status, "damaged" in found.detail) == ("fail", True)
        assert database.read_bytes() == damaged


def test_an_emptied_database_is_damage_once_jobs_have_run(box, sva):
    sva.run("true")
    box.stop_daemon(signal.SIGTERM)
    (box.home / "sva.db").write_bytes(b"")
    found = check("database")
    assert (found.status, "it is empty" in found.detail) == ("fail", True), found


@pytest.mark.parametrize(
    ("free", "inodes", "flags", "status"),
    [
        (5 << 30, (0, 0), 0, "ok"),
        (100 << 20, (9999, 9999), 0, "warn"),
        (0, (9999, 9999), 0, "fail"),
        (5 << 30, (9999, 0), 0, "fail"),
        (5 << 30, (9999, 9999), os.ST_RDONLY, "fail"),
    ],
)
def test_the_disk(monkeypatch, free, inodes, flags, status):
    disk = SimpleNamespace(
        f_bavail=free, f_frsize=1, f_files=inodes[0], f_favail=inodes[1], f_flag=flags
    )
    monkeypatch.setattr(os, "statvfs", lambda path: disk)
    assert check("disk").status == status


def faults_inside(*wrapper):
    examined = subprocess.run(
        [*usable(list(wrapper)), *SVA, "doctor", "--json"], capture_output=True
    )
    checks = json.loads(examined.stdout)["checks"]
    return {each["name"]: each for each in checks if each["name"] in ("disk", "database")}


def test_a_read_only_bind_is_not_blamed_on_the_disk(box, sva):
    bind = ("bwrap", "--ro-bind", "/", "/", "--dev", "/dev")
    assert faults_inside(*bind)["disk"]["status"] == "warn"
    box.cli("shutdown")
    found = faults_inside(*bind)
    assert (found["disk"]["status"], found["database"]["status"]) == ("fail", "warn")
    assert all("outside this sandbox" in each["fix"] for each in found.values())


def test_a_disk_that_is_itself_read_only_is_to_be_remounted(box):
    box.home.mkdir(0o700)
    mount = 'mount -t tmpfs -o ro tmpfs "$SVA_HOME" && exec "$@"'
    disk = faults_inside("unshare", "-rm", "sh", "-c", mount, "-")["disk"]
    assert (disk["status"], disk["fix"].split()[0]) == ("fail", "Remount")


def test_the_service_and_lingering(box, sva, tools):
    Installation(None).install(Home(), None)
    for state, pid, status in (
        ("active", box.daemon.pid, "ok"),
        ("inactive", 0, "warn"),
        ("failed", 0, "fail"),
    ):
        tools.define("systemctl", f"echo ActiveState={state}; echo MainPID={pid}")
        assert check("service").status == status
    assert "the service and its jobs end at logout" in check("lingering").detail
    tools.define("loginctl", "echo yes")
    assert check("lingering").status == "ok"
