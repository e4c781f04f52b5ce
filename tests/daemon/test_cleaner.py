"""Clean-up by age and by size."""

import asyncio
import os
from pathlib import Path

import pytest

from supervisord_agent.daemon.cleaner import Cleaner
from supervisord_agent.settings import Settings
from supervisord_agent.store import admission, lifecycle, queries, retention, validation
from supervisord_agent.store.writer import Store
from supervisord_agent_client import CursorInvalid, OutputExpired
from supervisord_agent_client.home import Home
from supervisord_agent_client.protocol import wire
from tests.harness import until

MEGABYTE = "head -c 1000000 /dev/zero"


def kept(*jobs):
    return [Path(job.dir).exists() for job in jobs]


def test_the_oldest_go_first_unread_last_and_live_never(sva):
    running = sva.start(f"{MEGABYTE}; sleep 99")
    leftover = sva.run(f"{MEGABYTE}; sleep 99 &", wait=None)
    unread = sva.wait(sva.start(MEGABYTE).id)
    old, new = sva.run(MEGABYTE, wait=None), sva.run(MEGABYTE, wait=None)
    sva.ack([leftover.id, old.id, new.id])

    plan = sva.clean(dry_run=True, max_disk="2.5MB")
    assert (plan.jobs, kept(old), sva.status().oldest_cursor) == ([old.id], [True], 0)
    assert 1_000_000 <= plan.bytes < 1_100_000
    assert sva.clean(max_disk="2.5MB") == plan
    assert sva.clean(max_disk=0).jobs == [new.id, unread.id]
    assert kept(running, leftover, unread, old, new) == [True, True, False, False, False]
    assert [job.id for job in sva.inbox()] == [unread.id]


def test_a_draft_goes_once_its_write_has_been_abandoned(box, sva):
    (notes := box.home / "drafts").mkdir()
    for name in "old", "new":
        (draft := box.work / f".sva-{name}").touch()
        (notes / name).symlink_to(draft)
    os.utime(box.work / ".sva-old", (0, 0))
    sva.clean(dry_run=True)
    assert len(os.listdir(box.work)) == 2
    sva.clean()
    assert (os.listdir(box.work), os.listdir(notes)) == ([".sva-new"], ["new"])


def test_keys_and_records_outlive_the_files_and_a_subscriber_is_told(box, sva):
    job = sva.run("echo ran | tee -a witness; exit 3", key="once", wait=None)
    assert sva.clean(retention=0).events == 2
    box.restart_daemon()
    again = sva.run(job.command, key="once")
    assert (again.id, again.exit_code, Path("witness").read_text()) == (job.id, 3, "ran\n")
    assert "no longer" in again.tail
    with pytest.raises(OutputExpired, match="cleaned up"):
        sva.read(job.id)
    with pytest.raises(CursorInvalid, match="go on from 2"):
        next(sva.events(since=1))
    later = sva.start("true")
    event = next(sva.events(since=sva.status().oldest_cursor))
    assert (event.seq, event.job.id) == (3, later.id)


def test_retention_applies_by_itself(box):
    sva = box.serve(retention="1s")
    for _ in range(2):
        job = sva.run("echo soon gone", wait=None)
        until(lambda job=job: kept(job) == [False])


def test_max_disk_applies_by_itself_and_counts_result_files_and_attempts(box):
    sva = box.serve(max_disk="2500KB")
    first = sva.run(f"{MEGABYTE} > $SVA_ARTIFACTS/file", wait=None)
    second = sva.run(f"{MEGABYTE}; false", retries=1, retry_delay=0, wait=None)
    until(lambda: kept(first) == [False])
    assert kept(second) == [True]
    sva.clean(max_disk=0)
    assert list((box.home / "jobs").iterdir()) == []


def test_a_key_is_forgotten_only_after_30_days(box, sva):
    def after_days(days):
        with box.database() as db:
            then = f"strftime('%Y-%m-%dT%H:%M:%fZ', 'now', '-{days} days')"
            db.execute(f"UPDATE jobs SET finished_at = {then}")
        sva.clean()
        return sva.pick_up("k")

    job = sva.run("true", key="k", wait=None)
    assert (after_days(6).id, kept(job)) == (job.id, [True])
    assert (after_days(29).id, kept(job)) == (job.id, [False])
    assert (after_days(31), sva.list()) == (None, [])


def test_an_unread_result_lasts_as_long_as_its_key(box, sva):
    def after_days(days):
        with box.database() as db:
            then = f"strftime('%Y-%m-%dT%H:%M:%fZ', 'now', '-{days} days')"
            db.execute(f"UPDATE jobs SET finished_at = {then}")
        sva.clean()
        return kept(*jobs)

    jobs = [sva.wait(sva.start("echo result", key=key).id) for key in ("late", "never")]
    assert after_days(29) == [True, True]
    late = box.cli("run", "--key", "late", "echo result")
    assert (late.stdout, late.returncode, after_days(29)) == ("result\n", 0, [False, True])
    assert (after_days(31), sva.list()) == ([False, False], [])


def test_disk_pressure_deletes_no_event(box):
    sva = box.serve(max_disk="1MiB")
    quiet = sva.for_owner("quiet").run("true", wait=None)
    large = [sva.run(MEGABYTE, wait=None) for _ in range(3)]
    until(lambda: kept(*large) == [False, False, True])
    assert sva.clean(max_disk=0).events == 0
    assert [event.job.id for event in sva.events(0, "quiet", follow=False)] == [quiet.id] * 2


def test_dropped_output_does_not_count_though_the_job_ended_with_no_daemon(box, gate):
    sva = box.serve(max_output="64KiB", max_disk="5MiB")
    precious = sva.wait(sva.start("echo precious").id)
    flood = sva.start(f"{gate}; head -c 30M /dev/zero")
    box.stop_daemon()
    gate.open()
    until(lambda: Path(flood.dir, "exit").exists())
    box.start_daemon()
    sva.wait(flood.id)
    assert (sva.clean().jobs, kept(precious, flood)) == ([], [True, True])


def test_what_is_too_large_alone_or_cannot_go_costs_no_fresh_result(box):
    sva = box.serve(max_disk="1MiB", retention="2h")
    first = sva.run("head -c 900K /dev/zero", wait=None)
    sva.run("head -c 2M /dev/zero; sleep 99 &", wait=None)
    second = sva.run("head -c 900K /dev/zero", wait=None)
    until(lambda: kept(first) == [False])
    large = sva.run("head -c 2M /dev/zero > $SVA_ARTIFACTS/large", wait=None)
    assert sva.download(large.id, "large", "new/folder/").stat().st_size == 2 << 20
    assert kept(second, large) == [True, True]


@pytest.mark.parametrize("culprit", ["another", "default"])
def test_one_large_job_does_not_cost_small_unread_results(box, culprit):
    sva = box.serve(max_disk="20MiB")
    small = [sva.wait(sva.start("echo small").id) for _ in range(20)]
    other = sva.for_owner(culprit)
    large = other.wait(other.start("head -c 30M /dev/zero").id)
    assert sva.clean(dry_run=True).jobs == [large.id]
    sva.run("true", wait=None)
    until(lambda: kept(large) == [False])
    assert kept(*small) == [True] * 20


def test_the_owner_that_takes_the_most_space_loses_files_first(sva):
    modest, greedy = sva.wait(sva.start(MEGABYTE).id), sva.for_owner("greedy")
    many = [greedy.wait(greedy.start(MEGABYTE).id) for _ in range(4)]
    assert sva.clean(max_disk="3.5MB").jobs == [many[0].id, many[1].id]
    assert kept(modest) == [True]


@pytest.mark.parametrize("to", ["/dev/stdout", "$SVA_ARTIFACTS/file"])
def test_what_a_leftover_writes_counts(box, sva, gate, to):
    job = sva.run(f"({gate}; head -c 8M /dev/zero > {to}) &", wait=None)
    assert sva.clean(max_disk="1M").jobs == []
    gate.open()
    until(lambda: not (box.home / "keepers" / job.id).exists())
    assert sva.clean(max_disk="1M").jobs == [job.id]


def test_max_disk_applies_by_itself_when_a_leftover_has_ended(box, gate):
    sva = box.serve(max_disk="1MiB")
    job = sva.run(f"({gate}; head -c 8M /dev/zero) &", wait=None)
    newest = sva.run("true", wait=None)
    gate.open()
    until(lambda: kept(job, newest) == [False, True])


async def test_a_job_that_finishes_while_the_totals_are_read_is_cleaned(tmp_path, monkeypatch):
    settings, read_totals = Settings(retention=0), retention.totals

    def accept(tx, key):
        spec = wire.JobSpec(command="true", key=key, cwd="/", env={})
        return admission.accept(tx, validation.prepare("me", spec, None, settings)).job

    def finish(tx, job):
        lifecycle.finish(tx, job.id, lifecycle.cancelled_unstarted())
        lifecycle.acknowledge(tx, "me", [job.id])

    def read_then_finish(tx):
        """Finish the second job just after the read, as when the two share a commit."""
        totals = read_totals(tx)
        if totals.oldest is None and not queries.by_id(tx, second.id).done:
            finish(tx, second)
        return totals

    monkeypatch.setattr(retention, "totals", read_then_finish)
    async with Store(Home(tmp_path), settings) as store:
        first, second = await store.run(accept, "first"), await store.run(accept, "second")
        await store.run(finish, first)
        assert await asyncio.to_thread(Path(second.dir).exists)
        cleaner = Cleaner(str(tmp_path), store, settings, {})
        cleaner.may_run.set()
        cleaning = asyncio.create_task(cleaner.run())
        await asyncio.to_thread(until, lambda: not Path(second.dir).exists())
        cleaning.cancel()


def finished_job(tx, key, disk):
    spec = wire.JobSpec(command="true", key=key, cwd="/", env={})
    job = admission.accept(tx, validation.prepare("me", spec, None, Settings())).job
    lifecycle.finish(tx, job.id, lifecycle.cancelled_unstarted())
    lifecycle.acknowledge(tx, "me", [job.id])
    Path(job.dir, "output").write_bytes(b"x" * disk)
    tx.db.execute("UPDATE jobs SET measured = 0 WHERE id = ?", (job.id,))
    return job


async def test_a_job_counts_again_once_its_reader_has_gone(tmp_path):
    settings = Settings(max_disk=1 << 20)
    async with Store(Home(tmp_path), settings) as store:
        cleaner = Cleaner(str(tmp_path), store, settings, {})
        read = await store.run(finished_job, "read", 2 << 20)
        with cleaner.sparing(read.id):
            assert (await cleaner.clean(wire.Clean())).jobs == []
        newest = await store.run(finished_job, "newest", 0)
        await cleaner._clean_if_due()
    assert kept(read, newest) == [False, True]


async def test_the_attempts_of_a_job_that_ends_during_a_clean_up_count_once(tmp_path):
    async def measure_and_then_end():
        await measure()
        cleaner._attempts[job.id, range(1, 2)] = retention.Kept(job.id, "me", range(1, 2), 600_000)

    settings = Settings(max_disk=1 << 20)
    async with Store(Home(tmp_path), settings) as store:
        cleaner = Cleaner(str(tmp_path), store, settings, {})
        job = await store.run(finished_job, "retried", 600_000)
        measure, cleaner._measure = cleaner._measure, measure_and_then_end
        assert (await cleaner.clean(wire.Clean())).bytes == 0


async def test_a_clean_up_with_its_own_retention_puts_off_no_later_one(tmp_path):
    async with Store(Home(tmp_path), Settings()) as store:
        cleaner = Cleaner(str(tmp_path), store, Settings(), {})
        job = await store.run(finished_job, "in use", 0)
        finished_at = (await store.run(queries.by_id, job.id)).finished_at
        with cleaner.sparing(job.id):
            await cleaner.clean(wire.Clean(retention=0))
        assert cleaner._oldest == finished_at
