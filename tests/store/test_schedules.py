"""Schedules. A sixth field, seconds, keeps these quick."""

from datetime import datetime
from itertools import pairwise
from pathlib import Path

import pytest

from supervisord_agent_client import DuplicateJob, Invalid, NotFound
from tests.harness import until

EVERY_SECOND = "* * * * * *"


def instant(job):
    return datetime.fromisoformat(job.key.rpartition("/")[2])


def make_due(box, moment):
    with box.database() as db:
        db.execute("UPDATE schedules SET next_due = ?", (moment,))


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


def test_a_firing_is_skipped_while_the_last_still_runs(sva, gate):
    sva.add_schedule("slow", EVERY_SECOND, f"{gate}")
    until(sva.list)
    passed = sva.schedules()[0].next_due
    until(lambda: sva.schedules()[0].next_due > passed)
    assert len(sva.list()) == 1
    gate.open()
    until(lambda: len(sva.list()) > 1)
    sva.remove_schedule("slow")


def test_a_firing_whose_directory_has_gone_tells_its_owner(box, sva):
    Path("gone").mkdir()
    sva.add_schedule("check", "@yearly", "true", cwd="gone")
    box.stop_daemon()
    Path("gone").rmdir()
    make_due(box, "2020-01-01T00:00:00.000000Z")
    box.start_daemon()
    (job,) = sva.inbox(wait=None)
    assert (job.state, "gone" in job.reason) == ("failed", True)


def test_a_bad_schedule_is_refused_by_name(box, sva):
    for arguments, options, cause in [
        (("61 * * * *", "true"), {}, r"'61 \* \* \* \*'.*minute"),
        (("daily", "true"), {}, "'daily'"),
        (("0 0 30 2 *", "true"), {}, "0 0 30 2"),
        (("@daily", "true", "Mars/Olympus"), {}, "'Mars/Olympus'"),
        (("@daily", "true", "../../etc/passwd"), {}, "time zone"),
        (("@daily", "true"), {"queue": "gpu"}, "'gpu'"),
        (("@daily", "true"), {"cwd": "/no/such"}, "/no/such"),
        (("@daily", "true"), {"delay": 5}, "delay"),
        (("@daily", ""), {}, "empty"),
    ]:
        with pytest.raises(Invalid, match=cause):
            sva.add_schedule("s", *arguments, **options)
    assert sva.schedules(all_owners=True) == []
    assert sva.add_schedule("s", "@yearly", "true") == sva.add_schedule("s", "@yearly", "true")
    sva.add_schedule("s", "@yearly", "true", extra_env={"TOKEN": "rotated"})
    with box.database() as db:
        assert "rotated" in db.execute("SELECT spec FROM schedules").fetchone()[0]
    with pytest.raises(Invalid, match="another schedule"):
        sva.add_schedule("s", "@yearly", "false")
    with pytest.raises(NotFound, match="'s'"):
        box.client("other").remove_schedule("s")


def test_a_firing_is_the_duplicate_of_the_same_command(sva, gate):
    sva.add_schedule("tick", EVERY_SECOND, f"{gate}\n")
    (firing,) = until(sva.list)
    with pytest.raises(DuplicateJob, match=firing.id):
        sva.start(f"{gate}\n", unique=True)


def test_a_damaged_schedule_is_logged_and_holds_up_no_queue(box, sva):
    sva.add_schedule("yearly", "@yearly", "true")
    with box.database() as db:
        db.execute("UPDATE schedules SET spec = '[]', next_due = '2020-01-01T00:00:00.000000Z'")
    ran = sva.run("true", delay=0.01, wait=30)
    with box.database() as db:
        db.execute("DELETE FROM schedules")
    assert ran.ok
    assert "'yearly' of 'default' did not fire" in box.logs()
