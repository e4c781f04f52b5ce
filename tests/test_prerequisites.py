"""A bash, SQLite or systemd that is too old is refused by name. `tests.floors` runs the oldest."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from supervisord_agent import prerequisites
from supervisord_agent.store import database
from supervisord_agent.system import cgroups
from supervisord_agent_client.home import Home
from tests.systemd.conftest import tools  # noqa: F401

pytestmark = pytest.mark.usefixtures("tools")


@pytest.fixture
def in_every_python(box, monkeypatch):
    def run(program):
        (box.root / "sitecustomize.py").write_text(program)
        monkeypatch.setenv("PYTHONPATH", str(box.root))

    return run


def doctor(box):
    return {each["name"]: each for each in box.json("doctor")["checks"]}


def test_an_old_bash_is_refused_until_a_newer_one_is_on_path(
    box,
    tools,  # noqa: F811
    in_every_python,
    monkeypatch,
):
    tools.define("bash", "echo 'GNU bash, Version 4.2.46(2)-release (x86_64-redhat-linux-gnu)'")
    in_every_python(f"import os; os.defpath = {str(box.root / 'tools')!r}")
    refused, check = box.cli("run", "true"), doctor(box)["bash"]
    assert (refused.returncode, check["status"]) == (125, "fail")
    assert f"{check['detail']} {check['fix']}" in refused.stderr
    assert f"bash 4.2.46 ({box.root}/tools/bash), and sva needs 4.4 or newer" in refused.stderr

    monkeypatch.setenv("PATH", os.defpath)
    assert box.cli("run", "echo hi").stdout == "hi\n"
    asked = tools.calls()
    assert box.cli("run", "echo again").stdout == "again\n"
    assert tools.calls() == asked


def test_an_old_sqlite_is_refused_and_displaces_no_daemon(box, sva, in_every_python):
    in_every_python("import sqlite3; sqlite3.sqlite_version = '3.7.17'")
    refusals = [box.cli("daemon", "--take-over")]
    assert sva.status().pid == box.daemon.pid
    box.stop_daemon()
    refusals += [box.cli("idle"), box.cli("run", "true")]
    for refused in refusals:
        assert refused.returncode == 125
        assert all(each in refused.stderr for each in ("SQLite 3.7.17", "3.26 or newer", "uv tool"))
    assert doctor(box)["sqlite"]["status"] == "fail"


def test_a_function_that_sqlite_lacks_is_not_blamed_on_the_disk(box):
    with closing(sqlite3.connect(":memory:")) as db, pytest.raises(sqlite3.Error) as raised:
        db.execute("SELECT left_out_of_this_build()")
    explained = str(database.explain(Home(), raised.value))
    assert (f"SQLite {sqlite3.sqlite_version}" in explained, "space" in explained) == (True, False)


def test_an_old_systemd_gets_no_unit_and_no_limit(box, tools, monkeypatch):  # noqa: F811
    tools.define("systemctl", "echo 'systemd 239 (239-82.el8)'")
    refused, check = box.cli("service", "install"), doctor(box)["systemd"]
    assert (refused.returncode, check["status"], list(Path.home().iterdir())) == (125, "warn", [])
    monkeypatch.setattr(cgroups, "BOOTED", box.root)
    monkeypatch.setattr(prerequisites, "systemd", prerequisites.systemd.__wrapped__)
    for said in (refused.stderr, check["detail"], cgroups.obstacle(["memory"]).cause):
        assert f"systemd 239 ({box.root}/tools/systemctl), and sva needs 242 or newer" in said

    tools.define("systemctl", "echo 'systemd 242 (242-7)'")
    assert box.cli("service", "install").returncode == 0
