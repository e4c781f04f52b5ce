"""Result files."""

import asyncio
import hashlib
from pathlib import Path

import psutil
import pytest

from supervisord_agent_client import AsyncClient, Invalid, NotFound, OutputExpired
from tests.harness import alive, until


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


def test_the_daemon_serves_and_stops_while_it_hashes(box, sva):
    job = sva.start("truncate -s 1T huge", artifacts="huge")
    daemon = psutil.Process(box.daemon.pid)
    until(lambda: any(file.path.endswith("/huge") for file in daemon.open_files()))
    assert sva.run("echo meanwhile", wait=None).tail == "meanwhile\n"
    assert sva.get(job.id).state == "running"
    box.stop_daemon(15)
    Path("huge").write_text("small")
    box.start_daemon()
    assert listed(sva.wait(job.id)) == {"huge": described(b"small")}


def test_links_that_go_round_are_not_followed_and_a_cut_is_stated(sva):
    script = "mkdir -p a/b many; ln -s .. a/up; ln -s .. a/b/up; touch a/b/r.xml many/{0..1000}"
    job = sva.run(script, artifacts="**/*.xml", wait=None)
    assert (list(listed(job)), job.reason) == (["a/b/r.xml"], None)
    job = sva.run("true", artifacts="many", wait=None)
    assert (job.ok, len(job.artifacts), "Only 1,000" in job.reason) == (True, 1000, True)
    for pattern in ("**.whl", "dist/*.{whl,gz}"):
        with pytest.raises(Invalid, match="artifacts pattern"):
            sva.start("true", artifacts=pattern)
