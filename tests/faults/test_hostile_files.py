"""Whatever a job leaves on disk, it ends, and its files and other jobs' files are cleaned up."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from supervisord_agent.files import tree
from tests.faults.surroundings import SmallDisk, spawned, start_daemon_under
from tests.harness import alive, keeper_of, kill, printed, until


def nested(depth, name):
    program = f"import os\nfor _ in range({depth}): os.mkdir({name!r}); os.chdir({name!r})\n"
    return shlex.join([sys.executable, "-c", program + "open('bottom', 'w')"])


def start_daemon(box):
    """Without root's right to ignore a file's mode, and with fewer descriptors than levels."""
    powerless = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"]
    start_daemon_under(box, "prlimit", "--nofile=256", *(powerless if os.geteuid() == 0 else []))
    return box.client()


@pytest.mark.parametrize(
    ("script", "also_listed", "reason"),
    [
        (nested(1100, "d"), ["d/" * 1100 + "bottom"], None),
        (nested(30, "d" * 200), [], "File name too long"),
        ("mkdir -p a/b; touch a/b/c; chmod 500 a/b a", ["a/b/c"], None),
        ("mkdir -p a/b; touch a/b/c; chmod 0 a/b; chmod 400 a", [], "Permission denied"),
        ("touch $'\\xff' $'a\\nb' ./-rf; mkfifo fifo", ["-rf", "a\nb"], "not UTF-8"),
        ("ln -s loop loop; ln -s $OLDPWD outside", [], "symbolic links"),
    ],
    ids=["deep", "past PATH_MAX", "read-only", "unreadable", "odd names", "links"],
)
def test_a_job_with_awkward_result_files_ends_and_is_cleaned_up(box, script, also_listed, reason):
    sva = start_daemon(box)
    Path("precious").touch()
    job = sva.run(f"cd $SVA_ARTIFACTS; touch report; {script}", artifacts="**/none", wait=30)
    assert job.ok, job.tail
    assert [each["path"] for each in job.artifacts] == [*also_listed, "report"]
    assert reason in job.reason if reason else job.reason is None
    later = sva.run("true", wait=None)
    assert sorted(sva.clean(max_disk=0).jobs) == sorted([job.id, later.id])
    assert (os.listdir(box.home / "jobs"), os.listdir()) == ([], ["precious"])


def test_a_deep_folder_counts_though_it_holds_no_result_file(sva):
    job = sva.run(f"cd $SVA_ARTIFACTS; {nested(1100, 'd')}; find . -type f -delete", wait=30)
    usage = subprocess.check_output(["du", "-s", "-B1", job.dir])
    assert sva.clean(max_disk=int(usage.split()[0]) - 1).jobs == [job.id]


def test_a_deep_spare_folder_does_not_keep_the_daemon_from_starting(box):
    (spare := box.home / "spare").mkdir(parents=True)
    subprocess.run(nested(1100, "d"), shell=True, cwd=spare, check=True)
    assert box.serve().run("true", wait=None).ok
    assert not (spare / "d").exists()


def test_files_that_will_not_go_are_reported_and_stop_no_other_clean_up(box):
    disk = SmallDisk(box)
    disk.start_daemon()
    sva = box.client()
    script = "cd $SVA_ARTIFACTS; mkdir mount; mount -t tmpfs none mount; touch mount/theirs"
    stuck, later = sva.run(script, wait=None), sva.run("true", wait=None)
    assert sva.clean(retention=0).jobs == [later.id]
    assert (disk.home / "jobs" / stuck.id / "artifacts/mount/theirs").exists()
    (trouble,) = sva.status().troubles
    assert (trouble.job_id, trouble.what) == (stuck.id, "delete its files")
    assert "busy: 'mount'" in trouble.cause

    subprocess.run([*disk.enter, "umount", f"{stuck.dir}/artifacts/mount"], check=True)
    assert sva.clean().jobs == [stuck.id]
    assert (os.listdir(disk.home / "jobs"), sva.status().troubles) == ([], [])


def test_a_walk_stops_if_its_folder_is_moved_elsewhere(tmp_path):
    for name in ("job/a/a/file", "job/b/b/file", "other/a/precious", "other/b/precious"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch()
    walk = tree.Walk(str(tmp_path / "job"), delete=True)
    for _ in walk:
        for name in "ab":
            if (inside := tmp_path / "job" / name / name).exists() and not os.listdir(inside):
                inside.parent.rename(tmp_path / "other/moved")
    assert len(list(tmp_path.glob("other/*/precious"))) == 2
    assert "moved" in str(walk.error)


@pytest.mark.parametrize("spoil", ["chmod 0 .", "rm .running; mkdir .running"])
@pytest.mark.parametrize("keeper", ["lives", "is killed"])
def test_a_job_that_spoils_its_own_folder_still_ends(box, gate, spoil, keeper):
    sva, first = start_daemon(box), box.gate("first")
    script = f"{first}; cd $SVA_ARTIFACTS/..; {spoil}; touch $OLDPWD/spoilt; {gate}; exit 7"
    job = spawned(sva, sva.start(script))
    parent = keeper_of(job)
    box.stop_daemon()
    first.open()
    until(Path("spoilt").exists)
    if keeper == "is killed":
        kill(parent)
    gate.open()
    until(lambda: not alive(job.pid))
    job = start_daemon(box).wait(job.id, 30)
    assert (job.state, job.exit_code) == (("failed", 7) if keeper == "lives" else ("lost", None))
    until(lambda: sva.clean(retention=0) and not os.listdir(box.home / "jobs"))


def test_a_keeper_that_cannot_be_reached_is_reported_until_its_job_ends(box, sva, gate):
    job = sva.start(f"echo up; {gate}; exit 7")
    printed(job, "up")
    (box.home / "keepers" / job.id).unlink()
    box.restart_daemon()
    assert f"{job.id} is gone" in until(lambda: sva.get(job.id).waiting_for)
    gate.open()
    assert (sva.wait(job.id).exit_code, sva.status().troubles) == (7, [])
