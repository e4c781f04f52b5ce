"""A home that any release stored opens whole."""

from itertools import islice

import msgspec
import pytest
from msgspec.structs import replace

from supervisord_agent.rules.states import TRANSITIONS
from supervisord_agent_client import KeyConflict, KeySealed
from tests.compatibility import releases, stored_homes
from tests.compatibility.stored_homes import CURRENT_VERSION, HOMES
from tests.harness import printed

VERSIONS = sorted(int(folder.name) for folder in HOMES.iterdir())
NO_OUTPUT = {"output": [0, []]}


def as_far_as(expected, found):
    """`found`, without the fields that later builds added."""
    if isinstance(found, msgspec.Struct):
        return {name: as_far_as(expected[name], getattr(found, name)) for name in expected}
    return msgspec.to_builtins(found)


def assert_opens_whole(box, expected):
    box.start_daemon()
    sva = box.client()
    assert sva.status().store_id == expected["store_id"]
    for job_id, result in expected["settles_as"].items():
        assert as_far_as(result, sva.wait(job_id)) == result

    for old, job in zip(expected["jobs"], sva.list(all_owners=True), strict=True):
        old.pop("waiting_for", None)  # Text that is computed for each request.
        owner = sva.for_owner(job.owner)
        assert owner.pick_up(old["key"]).id == owner.get(old["name"]).id == old["id"] == job.id
        with pytest.raises(KeyConflict):
            owner.start("echo another command", key=old["key"])
        if job.id not in expected["settles_as"]:
            assert as_far_as(old, job) == old
            assert stored_homes.read_streams(sva, job) == expected["output"].get(job.id, NO_OUTPUT)
    schedules = [[each.name, each.cron, each.timezone] for each in sva.schedules()]
    assert schedules == expected.get("schedules", [])
    assert sva.start("echo fine", cwd="/", key="key/acknowledged").name == "acknowledged"
    assert [job.name for job in sva.list(labels={"turn": "3"})] == ["acknowledged"]
    for key in expected["sealed"]:
        with pytest.raises(KeySealed):
            sva.start("true", key=key)

    events = list(islice(sva.events(since=0), sva.status().seq))
    assert [event.seq for event in events] == list(range(1, len(events) + 1))
    for old, event in zip(expected["events"], events, strict=False):
        assert as_far_as(old, event) == old
    ended = [e.job for e in events[len(expected["events"]) :] if e.type == "job.finished"]
    assert sorted(job.id for job in ended) == sorted(expected["settles_as"])
    for owner, unread in expected["unread"].items():
        since = [job.id for job in ended if job.owner == owner]
        assert [job.id for job in sva.for_owner(owner).inbox()] == unread + since

    assert sva.run("head -c 300000 /dev/zero", wait=None, name="new").ok
    assert any(chunk.dropped for chunk in sva.follow("new"))  # The stored max_output holds.
    with box.database() as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert db.execute("PRAGMA user_version").fetchone() == (CURRENT_VERSION,)


@pytest.mark.parametrize("version", VERSIONS)
def test_a_stored_home_opens_whole(box, version):
    assert_opens_whole(box, stored_homes.restore(HOMES / str(version), box))


@pytest.mark.parametrize(("version", "release"), list(enumerate(releases.COMMITS, start=1)))
def test_a_home_with_running_jobs_of_a_release_opens_whole(box, gate, version, release):
    """The release's own daemon serves its stored home, and is killed with every slot in use."""

    def everything():
        events = list(islice(sva.events(since=0), sva.status().seq))
        return sva.list(all_owners=True), events, [job.id for job in sva.inbox()]

    def records(jobs):
        return [replace(job, usage=None, waiting_for=None, leftovers=None) for job in jobs]

    expected = stored_homes.restore(HOMES / str(version), box)
    box.start_daemon(env=releases.unpack(release, box.root / "old"))
    sva = box.client()
    assert sva.status().version == release
    for job_id in expected["settles_as"]:
        sva.wait(job_id)
    script = f"echo before; {gate}; echo after; exit 7"
    running = [sva.start(script, key=key, labels={"is": "live"}) for key in ("a", "b")]
    queued = sva.start("echo $WORD", env={"WORD": "stored"})
    assert queued.state == "queued"
    if version > 1:
        service = {"command": "echo before; sleep 99", "service": True, "name": "web"}
        running.append(sva.start(key="started", **service))
        sva.start(key="found", **service)
    for job in running:
        printed(job, "before")
    jobs, events, unread = everything()

    box.restart_daemon()
    assert sva.status().version != release
    jobs_now, events_now, unread_now = everything()
    assert (records(jobs_now), events_now, unread_now) == (records(jobs), events, unread)
    assert [sva.get(job.id).pid for job in running] == [job.pid for job in running]
    assert sva.start(script, key="a").id == running[0].id
    if version > 1:
        assert sva.pick_up("started").id == sva.pick_up("found").id == sva.get("web").id
        assert [each.name for each in sva.schedules()] == ["yearly"]
    gate.open()
    for job in (sva.wait(job.id) for job in running[:2]):
        assert (job.exit_code, job.tail, job.labels) == (7, "before\nafter\n", {"is": "live"})
    assert sva.wait(queued.id).tail == "stored\n"
    assert sva.wait(sva.restart("acknowledged").id).tail == "fine\n"


def test_every_format_version_has_a_stored_home():
    assert list(range(1, CURRENT_VERSION + 1)) == VERSIONS, stored_homes.__doc__


def test_the_newest_stored_home_has_a_job_in_every_state(box):
    jobs = stored_homes.restore(HOMES / str(VERSIONS[-1]), box)["jobs"]
    assert {job["state"] for job in jobs} == set().union(*TRANSITIONS.values())


def test_a_home_stored_today_has_nothing_of_this_machine(box, monkeypatch):
    monkeypatch.setenv("A_TOKEN", "not for publishing")
    stored_homes.store(box, box.root / "stored")
    text = "".join(path.read_text() for path in (box.root / "stored").iterdir())
    assert "echo fine" in text
    for private in (str(box.root), "not for publishing", stored_homes.BOOT_ID):
        assert private not in text
        assert private.encode().hex().upper() not in text
