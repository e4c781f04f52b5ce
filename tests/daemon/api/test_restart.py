"""What a restart keeps, what it warns of, and the skipped jobs that it queues again."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from supervisord_agent.store import database
from supervisord_agent_client import Invalid, NotFound


def test_a_restart_keeps_extra_env_until_clean_up_and_then_asks_for_it(box, sva):
    def restarted(*flags):
        return b"".join(sva.follow(box.json("restart", *flags, "job")["id"]))

    odd = os.fsdecode(b"hush-hush\xff")
    box.cli("start", "--name", "job", "--env", "DRY_RUN=1", "--env", f"T={odd}", "echo $DRY_RUN $T")
    sva.wait("job")
    box.restart_daemon()
    assert restarted() == b"1 hush-hush\xff\n"
    assert restarted("--env", "T=hush-hush") == b"1 hush-hush\n"
    assert restarted() == b"1 hush-hush\n"
    assert "hush" not in box.cli("list", "--json").stdout

    last = sva.get("job")
    sva.clean(retention=0)
    assert not any(b"hush" in path.read_bytes() for path in box.home.glob("sva.db*"))
    with pytest.raises(Invalid, match="given DRY_RUN, and clean-up has erased"):
        sva.restart("job", extra_env={"T": "new"})
    assert sva.get("job").id == last.id
    assert restarted("--env", "DRY_RUN=0", "--env", "T=") == b"0\n"


def test_a_restart_says_when_a_dependency_never_succeeded(box, sva):
    build = sva.run("[ -e fixed ]", name="build", wait=None)
    first, second = (sva.start("true", after="build") for _ in range(2))
    told = box.cli("restart", first.id)
    assert f"after job {build.id} (build), which has not succeeded (failed)" in told.stderr
    assert sva.wait(told.stdout.strip()).ok
    Path("fixed").touch()
    assert sva.wait(sva.restart("build").id).ok
    assert sva.restart(second.id).warnings == []

    waiting = sva.start("true", after=sva.start("sleep 99", name="slow").id)
    (warning,) = sva.restart("slow").warnings
    assert f"were skipped: {waiting.id}" in warning
    assert len(sva.restart("slow", with_skipped=True).requeued) == 1


def test_skipped_jobs_are_queued_again_once_and_in_their_order(box, sva):
    def step(name, **options):
        return sva.start(f"echo {name}$X >> ran", name=name, **options)

    build, lint = (sva.run("[ -e fixed ]", name=name, wait=None) for name in ("build", "lint"))
    step("test", after="build", extra_env={"X": "!"})
    step("deploy", after=["test", "lint"])
    Path("gone").mkdir()
    step("docs", after="build", cwd="gone")
    Path("gone").rmdir()
    sva.wait(step("by hand", after="build").id)
    sva.wait(sva.restart("by hand").id)
    others = sva.for_owner("other").start("true", name="theirs", after=build.id)

    assert not sva.wait(sva.restart("build").id).ok
    Path("fixed").touch()
    again = sva.restart("build", with_skipped=True, key="k")
    assert again.requeued == [sva.get("test").id]
    assert sva.get("test").after == [again.id]
    skipped_again, refused = again.warnings
    assert f"(deploy) was skipped again. It was to run after job {lint.id}" in skipped_again
    assert "(docs) was not queued again. Cannot run in" in refused
    count = len(sva.list())
    repeated = sva.restart(again.previous_id, with_skipped=True, key="k")
    assert (repeated.id, repeated.requeued, len(sva.list())) == (again.id, again.requeued, count)

    told = box.cli("restart", "--with-skipped", "lint")
    assert sva.get("deploy").id in told.stderr
    assert sva.wait("deploy").ok
    assert Path("ran").read_text() == "by hand\ntest!\ndeploy\n"
    assert sva.for_owner("other").get("theirs").id == others.id


def test_the_migration_links_the_restarts_that_an_older_version_made():
    with closing(sqlite3.connect(":memory:")) as db:
        for script in database._MIGRATIONS[:2]:
            db.executescript(script.read_text())
        db.executemany(
            "INSERT INTO jobs (id, owner, state, work, record) "
            "VALUES (?, '', 'failed', '', json_object('previous_id', ?))",
            [("a", None), ("b", "a"), ("c", "b"), ("d", None), ("e", "forgotten")],
        )
        database.migrate(db, 2)
        firsts = [first for (first,) in db.execute("SELECT first_id FROM jobs ORDER BY id")]
    assert firsts == [None, "a", "a", None, "forgotten"]


def test_a_restart_of_a_job_and_what_it_skipped_runs_each_once(box, sva):
    sva.start("test -e fixed", name="a")
    sva.wait(sva.start("echo ran >> runs", name="b", after="a").id)
    Path("fixed").touch()
    assert box.cli("restart", "--with-skipped", "b", "a").returncode == 0
    assert box.cli("wait", "b").returncode == 0
    assert (len(sva.list(name="b")), Path("runs").read_text()) == (2, "ran\n")


def test_a_restart_says_that_it_has_released_a_job_that_waited_for_any_ending(box, sva):
    long = sva.start("sleep 99")
    tidy = sva.start("true", after_any=long.id)
    (warning,) = sva.restart(long.id).warnings
    assert warning.startswith(f"Job {tidy.id} waited for the old job")
    with pytest.raises(NotFound):
        sva.find(long.id[:3])
