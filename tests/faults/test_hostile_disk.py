"""A full disk, deleted folders and a damaged database: a clear error or a true state."""

import fcntl
import shutil
import signal
import sqlite3
import subprocess
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path

import psutil
import pytest

from supervisord_agent_client import OutputExpired, StorageError, Unavailable
from tests.cli.test_pace import held_up
from tests.faults.surroundings import SmallDisk, spawned, witnessed, witnesses
from tests.harness import SVA, printed, until


@pytest.fixture
def disk(box):
    return SmallDisk(box)


def test_a_full_disk_under_the_output_and_the_exit_file_costs_no_result(box, disk, gate):
    disk.start_daemon()
    sva = box.client()
    job = spawned(sva, sva.start(f"echo kept; {gate}; head -c 300000 /dev/zero; exit 5"))
    folder = disk.home / "jobs" / job.id
    until(lambda: (folder / "output").read_text())
    box.stop_daemon()
    disk.fill()
    gate.open()
    until((folder / "exit").exists)
    assert (folder / "exit").read_text().startswith("5\n")

    disk.free()
    disk.start_daemon()
    job = sva.wait(job.id)
    assert (job.state, job.exit_code, job.output_bytes) == ("failed", 5, 300_005)
    assert "dropped" in job.tail.splitlines()[0]
    chunks = list(sva.follow(job.id))
    assert chunks[0].startswith(b"kept\n")
    assert sum(len(chunk) + chunk.dropped for chunk in chunks) == 300_005
    assert sum(chunk.dropped for chunk in chunks) > 200_000


def stretches(sva, job):
    """Each run of kept output as its first byte and length, and each gap as its length."""
    found = []
    for chunk in sva.follow(job.id, wait=0):
        found += [chunk.dropped] if chunk.dropped else []
        found += [(chunk[:1], len(chunk))] if chunk else []
    return found


def prints(letter, count):
    return f"head -c {count} /dev/zero | tr '\\0' {letter}"


@pytest.mark.parametrize("inodes", ["spare inodes", "no inodes"])
def test_a_disk_that_another_fills_costs_only_what_could_not_be_written(box, disk, inodes):
    disk.start_daemon()
    sva, size = box.client(), 400 << 10
    gates = [box.gate(letter) for letter in "abcde"]
    steps = (
        f"{gate}; {prints(name, size)}; touch {name}.done"
        for name, gate in zip("abcde", gates, strict=True)
    )
    job = spawned(sva, sva.start("; ".join(steps)))
    keeper = psutil.Process(psutil.Process(job.pid).ppid())
    for name, gate in zip("abcde", gates, strict=True):
        if name in "bd":
            disk.fill()
            if inodes == "no inodes":
                disk.fill("inodes")
        gate.open()
        until(Path(f"{name}.done").exists)
        until(lambda: keeper.status() == psutil.STATUS_SLEEPING)  # It has emptied the pipe.
        disk.free()
    job = sva.wait(job.id)
    assert stretches(sva, job) == [(b"a", size), size, (b"c", size), size, (b"e", size)]
    assert (job.ok, job.dropped_bytes) == (True, 2 * size)


def test_a_gap_that_could_not_be_recorded_is_still_a_gap(box, disk, gate):
    disk.start_daemon()
    sva = box.client()
    job = spawned(sva, sva.start(f"{gate}; echo lost"))
    box.stop_daemon()
    disk.fill()
    disk.fill("inodes")
    gate.open()
    until((disk.home / "jobs" / job.id / "exit").exists)
    disk.free()
    disk.start_daemon()
    assert (sva.wait(job.id).dropped_bytes, stretches(sva, job)) == (5, [5])


def test_jobs_that_fill_the_disk_together_give_way_and_spare_a_modest_one(box, disk, gate):
    disk.start_daemon()
    sva = box.client()
    modest = sva.start(f"{prints('m', 200_000)}; sleep 99")
    floods = [spawned(sva, sva.start(f"{gate}; seq 3000000")) for _ in range(3)]
    until(lambda: sva.get(modest.id).output_bytes == 200_000)
    gate.open()
    assert [sva.wait(job.id, 30).ok for job in floods] == [True] * 3
    assert stretches(sva, modest) == [(b"m", 200_000)]


@pytest.mark.parametrize("lines", [10, 1_500_000])
def test_a_run_gets_every_byte_on_a_disk_that_is_full_for_a_while(box, disk, gate, lines):
    disk.start_daemon()
    sva = box.client()
    running = box.popen("run", f"printf %4096s; {gate}; echo; touch tried; seq {lines}")
    assert len(running.stdout.read(4096)) == 4096  # The next byte needs a new block.
    disk.fill()
    gate.open()
    until(Path("tried").exists)
    assert not sva.wait(sva.list()[0].id, 0.3).done
    disk.free()
    whole = "".join(f"\n{number}" for number in range(1, lines + 1)) + "\n"
    assert (running.stdout.read() == whole, running.wait()) == (True, 0)


def test_a_run_whose_job_holds_the_room_fails_instead_of_hanging(box, disk):
    disk.start_daemon()
    hog = box.home / "hog"
    ran = box.cli("run", f"cat /dev/zero > {hog}; seq 100000; rm {hog}")
    assert (ran.returncode, "dropped here" in ran.stderr) == (125, True)


def test_a_run_that_is_not_read_leaves_room_on_the_disk(box, disk):
    disk.start_daemon()
    sva = box.client()
    running = box.popen("run", "seq 1500000")
    held_up(sva)
    assert sva.run("echo fine", wait=30).tail == "fine\n"
    assert (running.stdout.read().count("\n"), running.wait()) == (1_500_000, 0)


def test_a_full_disk_under_the_database_only_delays_results_and_the_queue(box, disk, gate):
    box.configure(max_running=1)
    disk.start_daemon()
    sva = box.client()
    first = spawned(sva, sva.start(witnessed("first", f"{gate}; exit 3")))
    queued = sva.start(witnessed("queued"))
    disk.fill()
    with pytest.raises(StorageError, match="free space"):
        sva.start(witnessed("refused"), key="refused")
    gate.open()
    until(lambda: "keeps trying" in box.logs())
    assert [job.state for job in sva.list()] == ["queued", "running"]
    assert sva.pick_up("refused") is None
    assert "cannot record its result: Storage" in sva.get(first.id).waiting_for
    assert [each.job_id for each in sva.status().troubles] == [first.id]

    disk.free()
    assert sva.wait(first.id).exit_code == 3
    assert sva.wait(queued.id).ok
    assert sva.status().troubles == []
    assert sva.run(witnessed("refused"), key="refused", wait=None).ok
    assert witnesses() == ["first", "queued", "refused"]
    history = islice(sva.events(since=0), sva.status().seq)
    assert [event.type for event in history].count("job.finished") == 3


@pytest.mark.parametrize("what", ["blocks", "inodes"])
def test_wherever_in_a_start_the_disk_runs_out_the_answer_is_true(box, disk, what):
    """Each try has one more block or inode than the last, so each write fails in turn."""
    disk.start_daemon()
    sva = box.client()
    assert sva.run("true", wait=None).ok
    ran = []
    for room in range(1, 20):
        key = f"room-{room:02}"
        disk.fill(what)
        disk.free(room)
        with suppress(StorageError):
            sva.start(witnessed(key, "exit 7"), key=key)
        disk.free()
        job = sva.pick_up(key, wait=None)
        if job is None:
            continue
        if job.exit_code is None:
            assert job.state == "failed"
            assert "No space left" in job.reason
        else:
            assert (job.state, job.exit_code) == ("failed", 7)
            ran.append(key)
    assert witnesses() == ran
    assert 0 < len(ran) < 19
    assert {path.name for path in (disk.home / "jobs").iterdir()} == {j.id for j in sva.list()}


def test_a_daemon_that_cannot_start_on_a_full_disk_says_so(box, disk):
    disk.start_daemon()
    job = box.client().run("exit 3", key="kept", wait=None)
    box.stop_daemon(signal.SIGTERM)
    disk.fill()
    refused = subprocess.run([*disk.enter, *SVA, "list"], capture_output=True, text=True)
    assert refused.returncode == 125
    assert "space" in refused.stderr
    disk.free()
    disk.start_daemon()
    assert box.client().pick_up("kept") == job


@pytest.mark.parametrize("daemon", ["alive", "dead"])
def test_deleting_all_of_jobs_costs_only_output(box, gate, daemon):
    sva = box.serve(max_running=1)
    finished = sva.run(witnessed("finished", "echo old"), key="finished", wait=None)
    running = sva.start(witnessed("running", f"echo up; {gate}; exit 4"))
    queued = sva.start(witnessed("queued", "echo new"))
    printed(running, "up")
    if daemon == "dead":
        box.stop_daemon()
    shutil.rmtree(box.home / "jobs")
    if daemon == "dead":
        box.start_daemon()
    assert sva.idle().running == 1
    gate.open()
    assert sva.wait(running.id).exit_code == 4
    assert sva.wait(queued.id).tail == "new\n"
    assert sva.run(finished.command, key="finished").id == finished.id
    assert witnesses() == ["finished", "queued", "running"]
    with pytest.raises(OutputExpired, match="deleted"):
        sva.read(finished.id)


def test_a_job_that_deletes_its_own_folder_still_has_its_result(box, sva):
    job = sva.run(f"rm -r {box.home}/jobs/$SVA_JOB_ID; echo unseen; exit 6", wait=None)
    assert (job.state, job.exit_code) == ("failed", 6)
    assert "no longer" in job.tail
    assert sva.idle().idle


def emptied(database):
    database.write_bytes(b"")


def cut_short(database):
    database.write_bytes(database.read_bytes()[: database.stat().st_size // 2])


def overwrite_root_page(database, tree):
    with closing(sqlite3.connect(database)) as db:
        (size,) = db.execute("PRAGMA page_size").fetchone()
        (page,) = db.execute("SELECT rootpage FROM sqlite_schema WHERE name = ?", [tree]).fetchone()
    with database.open("r+b") as file:
        file.seek((page - 1) * size)
        file.write(b"\xa5" * size)


def with_a_bad_index(database):
    overwrite_root_page(database, "jobs_unfinished")


@pytest.mark.parametrize("damage", [emptied, cut_short, with_a_bad_index])
def test_a_damaged_database_is_never_replaced_and_the_way_out_works(box, sva, damage):
    job = sva.run(witnessed("once", "echo kept"), key="once", wait=None)
    old_store = sva.status().store_id
    box.stop_daemon(signal.SIGTERM)
    database = box.home / "sva.db"
    damage(database)
    damaged = database.read_bytes()

    with pytest.raises(Unavailable, match=r"damaged.* move sva\.db\* aside"):
        box.client(autostart=True).run(job.command, key="once")
    assert database.read_bytes() == damaged
    assert witnesses() == ["once"]

    for path in box.home.glob("sva.db*"):
        path.rename(box.root / path.name)
    box.start_daemon()
    assert sva.status().store_id != old_store
    assert sva.run("true", wait=None).ok
    assert Path(job.dir, "output").read_text() == "kept\n"


SLOW_EXIT = """
import atexit, os, time
os.register_at_fork(after_in_child=lambda: atexit.register(time.sleep, 2))
"""


def test_a_daemon_that_cannot_start_frees_the_home_before_it_says_so(box, sva, monkeypatch):
    box.stop_daemon(signal.SIGTERM)
    cut_short(box.home / "sva.db")
    (box.root / "sitecustomize.py").write_text(SLOW_EXIT)
    with monkeypatch.context() as patch:
        patch.setenv("PYTHONPATH", str(box.root), prepend=":")
        with pytest.raises(Unavailable, match="damaged"):
            box.client(autostart=True).run("true")
    with (box.home / "daemon.lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)  # It raises if the lock is still held.

    for path in box.home.glob("sva.db*"):
        path.unlink()
    assert box.client(autostart=True).run("true", wait=None).ok


def test_damage_that_shows_only_in_use_is_named_and_starts_nothing_twice(box, sva):
    job = sva.run(witnessed("once"), key="once", wait=None)
    box.stop_daemon(signal.SIGTERM)
    overwrite_root_page(box.home / "sva.db", "sqlite_autoindex_submissions_1")  # The keys.
    box.start_daemon()
    with pytest.raises(StorageError, match=r"damaged.* move sva\.db\* aside"):
        sva.run(job.command, key="once")
    assert sva.get(job.id).ok
    assert witnesses() == ["once"]
