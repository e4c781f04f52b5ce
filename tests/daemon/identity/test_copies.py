"""A home that was copied, restored or moved."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from supervisord_agent.daemon.identity import embargo
from supervisord_agent.files.job_folder import JobFolder, encode_launch_spec
from supervisord_agent_client import Invalid
from tests.harness import alive, keeper_of, kill, printed, until
from tests.sandboxes import sva_in, usable


@pytest.fixture
def backup(box):
    yield box.root / "backup"
    box.cli("shutdown", "--home", box.root / "backup")


def copy(home, to):
    subprocess.run(["cp", "-a", home, to], check=True)


@pytest.mark.parametrize("original_has_a_daemon", [True, False])
def test_a_copy_neither_kills_nor_repeats_the_originals_jobs(
    box, gate, backup, original_has_a_daemon
):
    sva = box.serve(max_running=1)
    running = sva.start(f"echo started; {gate}; echo done")
    queued = sva.start("echo once >> witness")
    sva.add_schedule("tick", "* * * * * *", "echo $SVA_ARTIFACTS >> ticks")
    printed(running, "started")
    box.stop_daemon(signal.SIGTERM)
    copy(box.home, backup)
    if original_has_a_daemon:
        box.start_daemon()

    assert box.cli("list", "--home", backup).returncode == 0
    in_copy = box.client(home=backup)
    assert "of which this home is a copy" in in_copy.wait(running.id).reason
    assert f"a copy of {box.home}" in in_copy.get(queued.id).waiting_for
    assert f"a copy of {box.home}" in box.cli("doctor", "--home", backup).stdout
    with pytest.raises(Invalid, match="a copy of"):
        in_copy.start("true", delay=1)
    assert in_copy.run("echo hi").tail == "hi\n"
    in_copy.cancel(running.id)
    assert alive(running.pid)

    if not original_has_a_daemon:
        box.start_daemon()
    gate.open()
    assert sva.wait(running.id).tail == "started\ndone\n"
    assert sva.wait(queued.id).ok
    ticks = box.work / "ticks"
    until(lambda: ticks.exists() and len(ticks.read_text().split()) >= 2)
    assert str(backup) not in ticks.read_text()
    assert (box.work / "witness").read_text() == "once\n"
    assert in_copy.get(queued.id).state == "queued"


def test_up_stops_no_service_that_it_could_not_start_again(box, sva, backup):
    (box.work / "Procfile").write_text("web: cat\n")
    (web,) = box.json("up")
    copy(box.home, backup)
    (box.work / ".env").write_text("A=1\n")
    assert "a copy of" in box.cli("up", "-d", "--home", backup).stderr
    assert not box.client(home=backup).get(web["id"]).done


def test_a_backup_repeats_nothing_until_it_is_activated(box, sva, backup):
    sva.pause_queue("default")
    job = sva.start("echo paid >> witness", key="pay")
    box.stop_daemon(signal.SIGTERM)
    copy(box.home, backup)
    box.start_daemon()
    sva.resume_queue()
    assert sva.wait(job.id).ok
    box.stop_daemon(signal.SIGTERM)

    in_copy = box.client(home=backup, autostart=True)
    in_copy.resume_queue()
    command = f"`sva activate --home {backup}`"
    assert command in in_copy.get(job.id).waiting_for
    assert command in box.cli("doctor", "--home", backup).stdout
    assert in_copy.run("echo new").tail == "new\n"
    assert (box.work / "witness").read_text() == "paid\n"

    assert box.json("activate", "--home", backup) == {"activated": True}
    assert in_copy.wait(job.id).ok
    assert in_copy.status().troubles == []
    in_copy.add_schedule("yearly", "@yearly", "true")
    box.cli("shutdown", "--home", backup)
    assert in_copy.activate() is False  # The next daemon needs no second go-ahead.


def test_looking_at_a_backup_cleans_nothing_up_until_it_is_used(box, sva, backup):
    old = sva.run("echo precious", wait=None)
    sva.ack(old.id)
    box.stop_daemon(signal.SIGTERM)
    copy(box.home, backup)
    box.configure(retention="0s")
    box.start_daemon()
    until(lambda: not Path(old.dir).exists())
    for _ in range(2):
        assert box.cli("logs", "--home", backup, old.id).stdout == "precious\n"
        box.cli("shutdown", "--home", backup)

    in_copy = box.client(home=backup, autostart=True)
    assert in_copy.wait(in_copy.start("true", delay=0.01).id).ok
    until(lambda: not (backup / "jobs" / old.id).exists())


def test_a_copy_starts_no_unclaimed_job_and_no_service(box, sva, gate, backup):
    service = sva.start("echo up; sleep 99", service=True, name="web", restart="always")
    task = sva.start(f"echo up; {gate}")
    printed(service, "up")
    printed(task, "up")
    box.stop_daemon(signal.SIGTERM)
    copy(box.home, backup)
    unclaimed = JobFolder(str(backup), task.id)
    unclaimed.tidy()
    unclaimed.remove("output")
    spec = {"cwd": "/", "env": "", "umask": 0, "timeout": None, "separate_stderr": False}
    Path(unclaimed.file(".start")).write_bytes(encode_launch_spec(spec | {"max_output": 1 << 20}))
    gate.open()

    in_copy = box.client(home=backup, autostart=True)
    for job in (service, task):
        until(lambda job=job: "sva activate" in (in_copy.get(job.id).waiting_for or ""))
    assert in_copy.cancel(service.id).state == "cancelled"
    assert alive(service.pid)
    in_copy.activate()
    assert in_copy.wait(task.id).tail == "up\n"


def as_of_0_3(home):
    record = json.loads((home / "served.json").read_text())
    del record["folder"]
    (home / "served.json").write_text(json.dumps(record))


RECORDS = {
    "today's": lambda home: None,
    "of 0.3.0": as_of_0_3,
    "none": lambda home: (home / "served.json").unlink(),
    "emptied": lambda home: (home / "served.json").write_text(""),
}
COPIES = [
    "cp -a a b",
    "cp -al a b",
    "cp -a a c; cp -a c b",
    "cp -a a c; rm -r a; mv c b",
    "tar cf t -C a .; rm -r a; mkdir b; tar xf t -C b",  # It can get the same inode number.
]


def is_copy_after(folder, record, script, result):
    (home := folder / "a").mkdir()
    (home / "daemon.lock").touch()
    embargo.record(str(home), "store", {})
    RECORDS[record](home)

    def clock_has_ticked():
        (folder / "tick").touch()
        return (folder / "tick").stat().st_mtime > home.stat().st_mtime

    until(clock_has_ticked)
    subprocess.run(["sh", "-ec", script], cwd=folder, check=True)
    return embargo.is_copy(str(folder / result))


@pytest.mark.parametrize("record", RECORDS)
@pytest.mark.parametrize("script", COPIES)
def test_a_copy_is_known_however_it_was_made(tmp_path, script, record):
    assert is_copy_after(tmp_path, record, script, "b")


@pytest.mark.parametrize(
    ("record", "script", "result", "is_copy"),
    [
        *((record, "true", "a", False) for record in RECORDS),
        ("today's", "cp -r a b", "b", True),
        ("today's", "mv a b", "b", False),
        ("today's", "mv a b; mkdir a", "b", False),
        ("none", "mv a b", "b", False),
        ("today's", "cp -a a c; mv a b; mv c a", "a", False),
        ("today's", "cp -a a c; mv a b; mv c a", "b", True),
    ],
)
def test_only_one_of_two_folders_is_the_home(tmp_path, record, script, result, is_copy):
    assert is_copy_after(tmp_path, record, script, result) == is_copy


@pytest.mark.parametrize("how", ["renamed", "restored in place", "mounted elsewhere"])
def test_the_home_itself_starts_its_queued_jobs(box, sva, backup, how):
    sva.pause_queue("default")
    queued = sva.start("echo ran")
    box.stop_daemon(signal.SIGTERM)
    home, prefix = backup, []
    if how == "renamed":
        box.home.rename(backup)
    elif how == "restored in place":
        copy(box.home, backup)
        shutil.rmtree(box.home)
        home = backup.rename(box.home)
    else:
        backup.mkdir()
        mount = f"mount --bind {box.home} {backup} && mount -t tmpfs none {box.home}"
        prefix = [*usable(["unshare", "--mount"]), "sh", "-c", f'{mount} && exec "$@"', "sh"]
    assert sva_in(prefix, "daemon", "--detach", "--home", home).returncode == 0
    successor = box.client(home=box.home if prefix else home)
    successor.resume_queue("default")
    assert successor.wait(queued.id).tail == "ran\n"


def test_a_copy_by_hard_links_cannot_write_to_the_originals_database(box, sva, backup):
    box.stop_daemon(signal.SIGTERM)
    subprocess.run(["cp", "-al", box.home, backup], check=True)
    assert "by a hard link" in box.cli("run", "--home", backup, "true").stderr
    assert box.client(autostart=True).list() == []


def test_a_copy_leaves_the_jobs_of_a_renamed_original_alone(box, sva, gate, backup):
    job = sva.start(f"echo started; {gate}; exit 7")
    printed(job, "started")
    box.stop_daemon(signal.SIGTERM)
    copy(box.home, backup)
    renamed = box.home.rename(box.root / "renamed")
    assert box.client(home=backup, autostart=True).wait(job.id).state == "lost"
    renamed.rename(box.home)
    gate.open()
    assert box.client(autostart=True).wait(job.id).exit_code == 7


def test_a_new_home_at_the_old_path_does_not_save_a_lost_jobs_processes(box, sva, backup):
    job = sva.start("echo started; sleep 99")
    printed(job, "started")
    box.stop_daemon(signal.SIGTERM)
    kill(keeper_of(job))
    box.home.rename(backup)
    box.home.mkdir()
    assert "keeper was killed" in box.client(home=backup, autostart=True).wait(job.id).reason
    assert not alive(job.pid)


def test_jobs_that_end_in_a_renamed_home_keep_their_results(box, bubblewrap_works):
    home = box.root / "parent/home"
    box.configure(max_output="64KiB")
    sva = box.client(home=home, autostart=True)
    wait = f"echo started; flock --shared {box.work}/gate true"
    gate = box.gate("work/gate")
    plain = sva.start(f"{wait}; echo done; exit 7")
    loud = sva.start(f"{wait}; yes | head -c 1000000; echo done")
    sandboxed = sva.start(f"{wait}; echo x > $SVA_ARTIFACTS/file; exit 8", sandbox="workspace")
    for job in (plain, loud, sandboxed):
        printed(job, "started")
    daemon, keepers = sva.status().pid, list(map(keeper_of, (plain, loud, sandboxed)))

    renamed = home.parent.rename(box.root / "renamed") / "home"
    until(lambda: not alive(daemon))
    home.mkdir(parents=True)
    gate.open()
    until(lambda: not any(map(alive, keepers)))
    assert os.listdir(home) == []

    moved = box.client(home=renamed, autostart=True)
    box.cleanup.callback(box.cli, "shutdown", "--home", renamed)
    ended = moved.wait(plain.id)
    assert (ended.exit_code, ended.tail) == (7, "started\ndone\n")
    chunks = list(moved.follow(loud.id))
    assert b"\0" not in b"".join(chunks)
    assert sum(len(chunk) + chunk.dropped for chunk in chunks) == len("started\ndone\n") + 10**6
    assert moved.wait(sandboxed.id).exit_code == 8

    box.cli("shutdown", "--home", renamed)
    renamed.rename(box.home)
    box.cli("download", sandboxed.id)
    assert (box.work / "file").read_text() == "x\n"


def test_a_home_that_is_moved_under_a_job_adopts_it(box, sva, gate, backup):
    job = sva.start(f"echo started; {gate}; exit 7")
    printed(job, "started")
    box.home.rename(backup)
    assert box.daemon.wait(30) == 125
    moved = box.client(home=backup, autostart=True)
    assert moved.get(job.id).state == "running"
    gate.open()
    assert moved.wait(job.id).exit_code == 7
