"""Jobs that come after a service's readiness, or after another job however it ends."""

from pathlib import Path

import pytest

from supervisord_agent_client import Invalid, NotFound
from tests.daemon.supervision.test_services import free_port, web_server
from tests.harness import kill, printed, until


def test_after_any_runs_however_the_job_ended(box, sva, gate):
    build = sva.start(f"{gate}; exit 1", name="build")
    deploy = sva.start("true", after="build")
    service = sva.start("sleep 99", service=True, name="web")
    report = box.json("start", "--after-any", deploy.id, "--after-any", "build", "echo told")
    both = sva.start("true", after="build", after_any="web")
    farewell = sva.start("echo bye", after_any="web")
    assert report["after_any"] == [deploy.id, build.id]
    assert (
        both.waiting_for == f"the success of build ({build.id}) and the end of web ({service.id})"
    )

    box.stop_daemon()
    gate.open()
    until(Path(build.dir, "exit").exists)
    assert "1 job queued" in box.json("idle")["reasons"]
    box.start_daemon()
    assert sva.wait(report["id"]).tail == "told\n"
    assert [sva.get(job.id).state for job in (deploy, both, farewell)] == [
        *("skipped", "skipped", "queued")
    ]
    sva.cancel("web")
    assert sva.wait(farewell.id).ok
    assert sva.run("true", after_any="build", wait=None).ok
    with pytest.raises(Invalid, match="in `after` and in `after_any`"):
        sva.start("true", after="build", after_any=build.id)
    with pytest.raises(NotFound, match="`after_any` is unknown"):
        sva.start("true", after_any="typo")
    with box.database() as db:
        assert db.execute("SELECT count(*) FROM dependencies").fetchone() == (0,)


def test_a_job_starts_once_its_service_is_ready_with_no_client_asking(box, sva, gate):
    port = free_port()
    script = f"[ -e crashed ] || {{ touch crashed; exit 1; }}; echo up; {gate}; {web_server(port)}"
    options = {"restart": "on-failure", "retry_delay": 0.01, "ready_port": port, "ready_http": "/"}
    db = sva.start(script, service=True, name="db", **options)
    tests = sva.start(f"exec 3<> /dev/tcp/127.0.0.1/{port}", after="db")
    assert tests.waiting_for == f"the readiness of db ({db.id})"
    until(lambda: sva.get("db").attempt == 2)
    assert sva.wait_ready("db", log="up").ready  # This is not the service's own condition.
    assert not sva.wait_ready("db", wait=0).ready
    assert sva.idle().reasons == [f"1 job queued: {tests.id}"]

    box.stop_daemon()
    with box.database() as stored:
        stored.execute("UPDATE submissions SET asked = json_set(asked, '$.created_at', '2020')")
    assert box.json("idle")["idle"]  # A service that never gets ready must not keep the box awake.
    box.start_daemon()
    assert sva.get(tests.id).state == "queued"
    gate.open()
    assert sva.wait(tests.id).ok
    assert sva.run("true", after="db", wait=None).ok

    kill(sva.get("db").pid)
    until(lambda: (job := sva.get("db")).attempt == 3 and job.ready)
    assert box.cli("ready", "db").returncode == 0


def test_a_service_that_ends_before_a_daemon_saw_it_ready_skips_its_dependants(box, sva, gate):
    db = sva.start(f"echo begun; {gate}; echo up", service=True, name="db", ready_log="^up")
    tests = sva.start("true", after="db")
    printed(db, "begun")
    box.stop_daemon()
    gate.open()
    until(Path(db.dir, "exit").exists)
    box.start_daemon()
    for job in (sva.wait(tests.id), sva.start("true", after="db")):
        assert (job.state, "was ready, but that ended" in job.reason) == ("skipped", True)


def test_conditions_that_could_never_hold_are_refused(sva):
    for options, cause in [
        ({"service": False, "ready_port": 80}, "Only a service"),
        ({"ready_log": "(up"}, "log pattern"),
        ({"ready_http": "/health"}, "no URL"),
        ({"ready_port": 80, "sandbox": "offline"}, "offline"),
    ]:
        with pytest.raises(Invalid, match=cause):
            sva.start("true", **{"service": True, "name": "web"} | options)
    assert sva.list() == []
