"""Schedules. A sixth field, seconds, keeps these quick."""

import shlex
from datetime import datetime
from importlib.resources import files
from itertools import pairwise
from pathlib import Path

import pytest
from msgspec.structs import replace

from supervisord_agent import doctor
from supervisord_agent.store import schedules
from supervisord_agent.system.clock import timestamp
from supervisord_agent_client import DuplicateJob, Invalid, NotFound
from supervisord_agent_client.home import Home
from supervisord_agent_client.protocol import wire
from tests.harness import until

EVERY_SECOND = "* * * * * *"


def instant(job):
    return datetime.fromisoformat(job.key.rpartition("/")[2])


def make_due(box, moment):
    with box.database() as db:
        db.execute("UPDATE schedules SET next_due = ?", (moment,))


def add(store, name, cron, command, timezone=None, **options):
    op = wire.AddSchedule(name, cron, store.spec(command, **options), timezone)
    return store.run(schedules.add, schedules.prepare("default", op, store.settings), op)


def fire(store, due):
    """All the jobs, after a pass in which every schedule is due."""
    store.sql("UPDATE schedules SET next_due = ?", due)
    store.run(schedules.fire_due)
    return store.list()


def test_each_due_instant_fires_once_across_kills(box, sva):
    sva.add_schedule("tick", EVERY_SECOND, "echo $SVA_JOB_ID $MARK >> fired", env={"MARK": "m"})
    for _ in range(3):
        seen = len(sva.list())
        until(lambda seen=seen: len(sva.list()) > seen)
        box.restart_daemon()
    until(lambda: len(sva.list()) > 4)
    sva.remove_schedule("tick")
    jobs = [sva.wait(job.id) for job in reversed(sva.list())]
    assert Path("fired").read_text().splitlines() == [f"{job.id} m" for job in jobs]
    assert [job.id for job in sva.inbox()] == [job.id for job in jobs]
    assert {(job.name, job.schedule) for job in jobs} == {("tick", "tick")}
    for earlier, later in pairwise(jobs):
        # The schedule fires at its next instant, unless the earlier job is still running then.
        assert instant(earlier) < instant(later) <= datetime.fromisoformat(later.created_at)
        gap = instant(later) - datetime.fromisoformat(earlier.created_at)
        finish = next(
            event.at
            for event in sva.events(since=0, follow=False)
            if event.job.id == earlier.id and event.job.done
        )
        overran = (instant(later) - datetime.fromisoformat(finish)).total_seconds() <= 1
        assert gap.total_seconds() <= 1 or overran


def test_missed_firings_collapse_into_one_and_none_is_repeated(box, sva):
    added = sva.add_schedule("yearly", "@yearly", "echo ran", "Asia/Tokyo")
    assert added.next_due.endswith("-12-31T15:00:00.000000Z")
    assert (sva.idle().idle, sva.idle().next_due) == (True, added.next_due)
    for _ in range(2):  # The second time is a clock that was set back.
        box.stop_daemon()
        make_due(box, "2020-12-31T15:00:00.000000Z")
        assert "a schedule is due" in box.json("idle")["reasons"]
        box.start_daemon()
        (job,) = sva.inbox(wait=None)
        assert (job.key, job.tail) == ("schedule/yearly/2020-12-31T15:00:00Z", "ran\n")
        (schedule,) = sva.schedules()
        assert (schedule.next_due, schedule.last_job_id) == (added.next_due, job.id)
    assert len(sva.list()) == 1


def test_a_firing_is_skipped_while_the_last_still_runs(store):
    add(store, "slow", EVERY_SECOND, "sleep 99")
    (first,) = fire(store, "2020-01-01T00:00:00.000000Z")
    assert fire(store, "2020-01-01T00:00:01.000000Z") == [first]
    assert store.run(schedules.listing, None)[0].next_due > first.created_at
    store.end(first)
    assert len(fire(store, "2020-01-01T00:00:02.000000Z")) == 2


def test_a_firing_whose_directory_has_gone_tells_its_owner(box, sva):
    Path("gone").mkdir()
    sva.add_schedule("check", "@yearly", "true", cwd="gone")
    box.stop_daemon()
    Path("gone").rmdir()
    make_due(box, "2020-01-01T00:00:00.000000Z")
    box.start_daemon()
    (job,) = sva.inbox(wait=None)
    assert (job.state, "gone" in job.reason) == ("failed", True)


def test_a_bad_schedule_is_refused_by_name(store):
    for arguments, options, cause in [
        (("61 * * * *", "true"), {}, r"'61 \* \* \* \*'.*minute"),
        (("daily", "true"), {}, "'daily'"),
        (("0 0 30 2 *", "true"), {}, "0 0 30 2"),
        (("@daily", "true", "Mars/Olympus"), {}, "'Mars/Olympus'"),
        (("@daily", "true", "../../etc/passwd"), {}, "time zone"),
        (("@daily", "true", "/etc/passwd"), {}, "cannot be used"),
        (("@daily", "true", "UTC+2"), {}, "Etc/GMT-2"),
        (("@daily", "true"), {"queue": "gpu"}, "'gpu'"),
        (("@daily", "true"), {"cwd": "/no/such"}, "/no/such"),
        (("@daily", "true"), {"delay": 5}, "delay"),
        (("@daily", ""), {}, "empty"),
    ]:
        with pytest.raises(Invalid, match=cause):
            add(store, "s", *arguments, **options)
    assert store.run(schedules.listing, None) == []
    assert add(store, "s", "@yearly", "true") == add(store, "s", "@yearly", "true")
    add(store, "s", "@yearly", "true", extra_env={"TOKEN": "rotated"})
    assert "rotated" in store.sql("SELECT spec FROM schedules")[0][0]
    with pytest.raises(Invalid, match="another schedule"):
        add(store, "s", "@yearly", "false")
    with pytest.raises(NotFound, match="'s'"):
        store.run(schedules.remove, "other", "s")


def test_a_firing_is_the_duplicate_of_the_same_command(store):
    add(store, "tick", EVERY_SECOND, "make\n")
    (firing,) = fire(store, "2020-01-01T00:00:00.000000Z")
    with pytest.raises(DuplicateJob, match=firing.id):
        store.start("make\n", unique=True)


def doctors_finding():
    return next(each for each in doctor.examine(Home()) if each.name == "schedules")


def without_system_zones(box, *, or_pypis=False):
    if or_pypis:
        (box.root / "tzdata.py").write_text("raise ImportError")
    return {"PYTHONTZPATH": ""} | ({"PYTHONPATH": str(box.root)} if or_pypis else {})


def test_a_schedule_resumes_after_a_start_without_its_time_zone(box, sva):
    added = sva.add_schedule("yearly", "@yearly", "true", "Asia/Tokyo")
    box.stop_daemon()
    make_due(box, "2020-12-31T15:00:00.000000Z")
    box.start_daemon(env=without_system_zones(box, or_pypis=True))
    (job,) = sva.inbox(wait=None)  # The instant that was due needs no zone.
    assert "'Asia/Tokyo' is unknown" in box.cli("schedule", "list").stdout
    assert "install or upgrade tzdata" in doctors_finding().detail
    assert sva.idle().next_due is None

    box.restart_daemon()
    assert sva.schedules() == [replace(added, last_job_id=job.id)]
    assert (doctors_finding().status, len(sva.list())) == ("ok", 1)


def test_a_schedule_that_was_suspended_makes_up_for_its_missed_instants_once(store):
    add(store, "tick", EVERY_SECOND, "true")
    store.sql("UPDATE schedules SET timezone = 'Mars/Olympus'")
    last = store.end(*fire(store, "2020-06-01T00:00:00.000000Z"))
    assert store.run(schedules.listing, None)[0].next_due is None
    store.sql("UPDATE schedules SET timezone = 'UTC', cron = '@yearly'")
    earlier = "json_set(asked, '$.created_at', '2020-06-01T00:00:00.000000Z')"
    store.sql(f"UPDATE submissions SET asked = {earlier}")
    for _ in range(2):
        store.run(schedules.fire_due)
    assert [job.key for job in store.list()] == ["schedule/tick/2021-01-01T00:00:00Z", last.key]


@pytest.mark.parametrize(
    ("variable", "new_year"),
    [("UTC0", "01-01T00"), ("Asia/Tokyo", "12-31T15"), (":{copy}", "12-31T15")],
)
def test_the_daemons_zone_is_the_default_and_needs_no_system_tzdata(box, variable, new_year):
    copy = box.root / "localtime"
    copy.write_bytes(files("tzdata").joinpath("zoneinfo/Asia/Tokyo").read_bytes())
    box.start_daemon(env={"TZ": variable.format(copy=copy)} | without_system_zones(box))
    added = box.client().add_schedule("yearly", "@yearly", "true")
    assert (added.next_due[5:13], added.problem) == (new_year, None)


DAMAGE = {
    "a": ("spec = '[]'", "damaged"),
    "b": ("spec = CAST(x'7bff' AS TEXT)", "damaged"),
    "c": ("spec = json_set(spec, '$.command', '')", "empty"),
    "d": ("spec = json_set(spec, '$.after', json('[\"nothing\"]'))", "after"),
    "e": ("cron = x'ff00'", "cron expression"),
    "f": ("timezone = 7", "time zone"),
    "g": ("next_due = 'soon'", None),
    "h": ("next_due = x'ff'", None),
    "i": ("next_due = '2999-13-01T00:00:00.000000Z'", None),
    "j": ("last_job_id = CAST(x'ff' AS TEXT)", None),
    "k": ("name = CAST(x'6bff' AS TEXT)", None),
}


def test_a_damaged_schedule_is_shown_can_be_removed_and_stops_no_other(box, sva):
    for name in DAMAGE:
        sva.add_schedule(name, "@yearly", "true")
    sva.add_schedule("sound", "@yearly", "true")
    box.stop_daemon()
    make_due(box, "2020-01-01T00:00:00.000000Z")
    with box.database() as db:
        for name, (change, _) in DAMAGE.items():
            db.execute(f"UPDATE schedules SET {change} WHERE name = ?", (name,))
    without_a_daemon = doctors_finding()
    assert (without_a_daemon.status, "5 more" in without_a_daemon.detail) == ("fail", True)

    box.start_daemon()
    assert sva.wait("sound").ok
    assert sva.run("true", delay=0.01, wait=30).ok
    assert doctors_finding() == without_a_daemon
    assert box.logs().count("'a' of 'default' is suspended") == 1
    assert box.cli(*shlex.split(without_a_daemon.fix.split("`")[1])[1:]).returncode == 0
    *damaged, _ = sva.schedules()
    for schedule, (_, cause) in zip(damaged, list(DAMAGE.values())[1:], strict=True):
        assert cause in schedule.problem if cause else schedule.next_due > timestamp()
        sva.remove_schedule(schedule.name)
    assert [each.name for each in sva.schedules()] == ["sound"]
    assert doctors_finding().status == "ok"
