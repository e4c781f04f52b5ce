"""Result files."""

import asyncio
import hashlib
import json
import os
import time
from pathlib import Path

import pytest

from supervisord_agent.daemon.output import artifacts
from supervisord_agent.files.job_folder import JobFolder
from supervisord_agent.system.clock import timestamp
from supervisord_agent_client import AsyncClient, Invalid, NotFound, OutputExpired
from supervisord_agent_client.protocol import wire
from tests.harness import alive, printed, until


def listed(job):
    return {each["path"]: (each["size"], each["sha256"]) for each in job.artifacts}


def described(content):
    return len(content), hashlib.sha256(content).hexdigest()


def test_matching_files_are_listed_though_the_job_ended_with_no_daemon(box, sva, gate):
    script = (
        "mkdir -p dist/dir.whl $SVA_ARTIFACTS/sub; echo a > dist/a.whl; echo b > dist/b.tar; "
        "mkfifo dist/fifo.whl; ln -s /dev/zero dist/endless.whl; echo r > $SVA_ARTIFACTS/sub/r"
    )
    job = sva.start(f"{gate}; {script}; exit 1", artifacts=["dist/*.whl", "**/a.whl", "none"])
    box.stop_daemon()
    gate.open()
    until(lambda: not alive(job.pid))
    box.start_daemon()
    job = sva.wait(job.id)
    assert listed(job) == {"dist/a.whl": described(b"a\n"), "sub/r": described(b"r\n")}
    assert sva.inbox()[0].artifacts == job.artifacts
    with pytest.raises(Invalid, match="'~/out'"):
        sva.start("true", artifacts="~/out")


def test_a_download_is_whole_and_checked(sva):
    job = sva.run("seq 1500000 | tee $SVA_ARTIFACTS/big > copy; : > $SVA_ARTIFACTS/empty", None)
    Path("into").mkdir()
    assert sva.download(job.id, "big", "into").read_bytes() == Path("copy").read_bytes()

    async def download_empty():
        async with AsyncClient() as client:
            return await client.download(job.id, "empty", "named")

    assert asyncio.run(download_empty()).read_bytes() == b""


def test_a_file_that_has_changed_or_was_never_listed_is_not_handed_out(sva):
    job = sva.run("echo one > out", artifacts="out", wait=None)
    Path("out").write_text("two\n")
    with pytest.raises(OutputExpired, match="has changed"):
        sva.download(job.id, "out", "copy")
    with pytest.raises(NotFound, match="Choose from out"):
        sva.download(job.id, "../home/sva.db", "copy")
    Path("out").unlink()
    with pytest.raises(OutputExpired, match="no longer"):
        sva.download(job.id, "out", "copy")
    assert list(Path().iterdir()) == []


def test_a_huge_file_is_listed_unhashed_and_holds_neither_the_slot_nor_a_cancel(box):
    sva = box.serve(max_running=1)
    script = "cd $SVA_ARTIFACTS; truncate -s 500G disk.img; echo r > report; echo made"
    exits, stays = sva.start(script), sva.start(f"{script}; sleep 99")
    printed(stays, "made")
    for job in (sva.get(exits.id), sva.cancel(stays.id)):
        assert listed(job) == {"disk.img": (500 << 30, ""), "report": described(b"r\n")}
        assert job.reason.endswith("Result files past the first 1 GiB have no sha256.")


def collected(box, monkeypatch, **limits):
    for name, value in limits.items():
        monkeypatch.setattr(artifacts, name, value)
    spec = wire.JobSpec(command="true", key="k", cwd=str(box.work), env={}, artifacts=["*"])
    folder, ended = JobFolder(str(box.home), "job"), {"finished_at": timestamp()}
    return asyncio.run(artifacts.collect(folder, asyncio.sleep(0, spec), ended))


def test_hashing_that_takes_too_long_is_stopped(box, monkeypatch):
    Path("small").write_text("s")
    Path("slow").touch()
    os.truncate("slow", 1 << 39)
    found = collected(box, monkeypatch, _MAX_HASHED=1 << 40, _TIMEOUT=0.5)
    assert [each["sha256"] for each in found.files] == ["", described(b"s")[1]]
    assert ("stopped after 0.5 s" in found.shortfall, found.is_partial) == (True, False)


def test_a_search_of_very_many_entries_is_cut_short(box, monkeypatch):
    for number in range(100):
        Path(f"crowd/{number}").mkdir(parents=True)
    found = collected(box, monkeypatch, _MAX_STEPS=50)
    assert ("too wide" in found.shortfall, found.is_partial) == (True, True)


def test_all_files_are_downloaded_unless_two_would_land_on_one_path(sva):
    job = sva.run("mkdir a; echo 1 > a/x; echo 2 > x; echo 3 > ../x", artifacts=["a", "x"])
    copies = sva.download_all(job.id, "into")
    assert copies == [Path("into/a/x").absolute(), Path("into/x").absolute()]
    assert [copy.read_text() for copy in copies] == ["1\n", "2\n"]
    with pytest.raises(Invalid, match="one path"):
        sva.download_all(sva.run("true", artifacts=["x", "../x"]).id, "other")
    with pytest.raises(NotFound, match="no result files"):
        sva.download_all(sva.run("true").id, "other")
    assert not Path("other").exists()


def test_an_unhashed_file_can_be_downloaded_until_it_changes(box, sva):
    job = sva.run("echo one > out", artifacts="out", wait=None)
    unhashed = job.artifacts[0] | {"sha256": "", "mtime": os.stat("out").st_mtime}
    with box.database() as db:  # A file of over 1 GiB would make the test slow.
        record = "json_set(progress, '$.artifacts[0]', json(?))"
        db.execute(f"UPDATE jobs SET progress = {record}", [json.dumps(unhashed)])
    assert sva.download(job.id, "out", "copy").read_text() == "one\n"
    os.utime("out", (0, 0))
    with pytest.raises(OutputExpired, match="has changed"):
        sva.download(job.id, "out", "copy")


def test_links_that_go_round_are_not_followed_and_a_cut_is_stated(sva):
    script = "mkdir -p a/b many; ln -s .. a/up; ln -s .. a/b/up; touch a/b/r.xml many/{0..1000}"
    job = sva.run(script, artifacts="**/*.xml", wait=None)
    assert (list(listed(job)), job.reason) == (["a/b/r.xml"], None)
    job = sva.run("true", artifacts="many", wait=None)
    assert (job.ok, len(job.artifacts), "Only 1,000" in job.reason) == (True, 1000, True)
    for pattern in ("**.whl", "dist/*.{whl,gz}"):
        with pytest.raises(Invalid, match="artifacts pattern"):
            sva.start("true", artifacts=pattern)


def test_a_file_changed_after_the_jobs_end_is_left_out_and_a_download_of_all_fails(box, sva, gate):
    job = sva.start(f"{gate}; echo mine | tee kept.txt > report.txt", artifacts="*.txt")
    box.stop_daemon()
    gate.open()
    until(Path(job.dir, "exit").exists)
    until(lambda: time.time() > Path(job.dir, "exit").stat().st_mtime + 1.1)
    Path("report.txt").write_text("another run's")
    box.start_daemon()
    job = sva.wait(job.id)
    assert ([each["path"] for each in job.artifacts], job.artifacts_partial) == (["kept.txt"], True)
    copied = box.cli("download", "--to", "copies", job.id)
    assert (copied.returncode, "changed after it ended" in copied.stderr) == (125, True)
    assert Path("copies/kept.txt").read_text() == "mine\n"
