"""Reading and writing a box's files. Every transport carries the same steps."""

import errno
import io
import itertools
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from supervisord_agent_client import AsyncClient, Invalid
from supervisord_agent_client._client import file_access
from supervisord_agent_client._client.file_access import PIECE
from supervisord_agent_client.home import Home
from tests.client.via.conftest import Container
from tests.harness import until

slow = pytest.mark.slow


@pytest.fixture(params=["local", *(pytest.param(x, marks=slow) for x in ("argv", "function"))])
def sva(request, box):
    if request.param == "local":
        return box.client()
    container = Container(box)
    container.work.rmdir()
    container.work.symlink_to(box.work)
    return box.client(via=getattr(container, request.param))


def test_any_kind_of_data_goes_there_and_back_with_no_daemon(sva):
    for size in 0, 1, PIECE, PIECE + 1:
        data = os.urandom(size)
        sva.write_file(Path("new/folders/a b\udcff"), data)
        assert sva.read_file("new/folders/a b\udcff") == data
    for given in "é", io.BytesIO("é".encode()), [b"\xc3", b"", bytearray(b"\xa9")]:
        sva.write_file("text", given)
        assert Path("text").read_text() == "é"
    assert sva.read_file("/proc/version") == Path("/proc/version").read_bytes()
    assert (sorted(os.listdir()), sva.daemon_listens()) == (["new", "text"], False)


def test_failures_are_those_of_a_local_file(sva):
    Path("file").touch()
    os.mkfifo("fifo")
    os.symlink("loop", "loop")
    for path, code in {
        ".": errno.EISDIR,
        "file/below": errno.ENOTDIR,
        "loop": errno.ELOOP,
        "fifo": errno.EINVAL,
        "x" * 300: errno.ENAMETOOLONG,
    }.items():
        for call in sva.read_file, lambda path: sva.write_file(path, b"data"):
            with pytest.raises(OSError, match=path) as caught:
                call(path)
            assert (caught.value.errno, caught.value.filename) == (code, path)
    with pytest.raises(FileNotFoundError):
        sva.read_file("missing")
    with pytest.raises(PermissionError):
        sva.read_file("/proc/sys/vm/drop_caches")
    for path, data in ("", b""), ("a\0", b""), (7, b""), ("a", 7), ("a", ["text"]):
        with pytest.raises(Invalid):
            sva.write_file(path, data)
    assert sorted(os.listdir()) == ["fifo", "file", "loop"]


def test_a_write_follows_a_link_and_keeps_the_mode(sva):
    sva.write_file("real", b"old", mode=0o500)
    os.chmod("real", os.stat("real").st_mode | 0o200)
    os.symlink("real", "link")
    sva.write_file("link", b"new", mode=0o644)
    assert (Path("real").read_bytes(), os.stat("real").st_mode & 0o777) == (b"new", 0o700)


def test_a_write_that_fails_midway_leaves_the_old_file_and_no_draft(sva):
    def breaks():
        yield bytes(2 * PIECE)
        until(lambda: len(os.listdir()) == 2)
        raise ZeroDivisionError

    Path("file").write_text("old")
    with pytest.raises(ZeroDivisionError):
        sva.write_file("file", breaks())
    assert (os.listdir(), Path("file").read_text()) == (["file"], "old")


def test_a_write_whose_draft_is_deleted_fails(sva):
    def cleaned_midway():
        yield bytes(PIECE)
        until(lambda: [each for each in Path().iterdir() if each.stat().st_size])[0].unlink()
        yield bytes(PIECE)

    with pytest.raises(OSError, match="removed the file"):
        sva.write_file("file", cleaned_midway())
    assert os.listdir() == []


@pytest.mark.parametrize("change", ["append", "overwrite", "overwrite and append", "replace"])
def test_a_read_never_mixes_two_versions(box, change):
    Path("file").write_bytes(old := os.urandom(3 * PIECE))
    pieces = box.client().stream_file("file")
    first = next(pieces)
    if change == "replace":
        os.unlink("file")
    with open("file", "r+b" if "overwrite" in change else "ab") as file:
        file.write(bytes(len(old) + ("append" in change)))
    if change == "append":
        assert first + b"".join(pieces) == old
    else:
        with pytest.raises(OSError, match="changed while"):
            list(pieces)


def test_a_small_file_that_is_replaced_all_the_time_can_be_read(box, monkeypatch):
    def replace_first(step, *arguments, real=file_access.Step.carry_out):
        Path("next").write_text(str(next(numbers)))
        os.replace("next", "file")
        return real(step, *arguments)

    numbers = itertools.count()
    monkeypatch.setattr(file_access.Step, "carry_out", replace_first)
    assert box.client().read_file("file") == b"0"


def test_a_commit_that_comes_twice_writes_once(box):
    def carry_out(kind, *details):
        return kind(b"file", "0" * 24, *details).carry_out(bytes(box.work), Home())

    inode = carry_out(file_access.Write, 0, b"data").version.inode
    assert [carry_out(file_access.Commit, inode, 4).error for _ in range(2)] == [None, None]
    assert (os.listdir(), Path("file").read_text()) == (["file"], "data")


def test_the_draft_of_a_killed_client_is_deleted_once_it_is_old(box):
    program = """
import os
from supervisord_agent_client import Client
def dies():
    yield bytes(1 << 20)
    os.kill(os.getpid(), 9)
Client().write_file("file", dies())
"""
    subprocess.run([sys.executable, "-c", program])
    (draft,) = os.listdir()
    box.client().write_file("other", b"")
    os.utime(draft, (0, time.time() - file_access.ABANDONED_AFTER - 1))
    box.client().write_file("other", b"")
    assert (os.listdir(), os.listdir(box.home / "drafts")) == (["other"], [])


async def test_the_async_client_streams_both_ways(box):
    data = os.urandom(3 * PIECE)
    async with AsyncClient() as sva:
        await sva.write_file("one", io.BytesIO(data))
        await sva.write_file("two", sva.stream_file("one"))
        assert await sva.read_file("two") == data


@slow
def test_transfers_go_on_after_a_cut(box):
    def cut_now_and_then(pieces):
        for number, piece in enumerate(pieces):
            if number % 20 == 19:
                container.cut()
            yield piece

    container, pieces = Container(box), [os.urandom(PIECE) for _ in range(60)]
    sva = box.client(via=container.argv)
    sva.write_file("file", cut_now_and_then(pieces))
    assert list(cut_now_and_then(sva.stream_file("file"))) == pieces
    assert os.listdir(container.work) == ["file"]


def test_cp_copies_either_way_with_the_mode(box):
    Path("script").write_text("text")
    Path("script").chmod(0o700)
    assert box.json("cp", "script", ":in/") == {"path": "in/script"}
    assert box.cli("cp", ":in/script", "out/").returncode == 0
    assert os.stat("out/script").st_mode & 0o777 == 0o700
    assert box.cli("cp", "-", ":piped", input="piped").returncode == 0
    assert box.cli("cp", ":piped", "-").stdout == "piped"
    assert box.json("cp", ":missing", ".")["error"]["code"] == "not_found"
    assert "colon" in box.cli("cp", "script", "box:there").stderr


@pytest.mark.parametrize("path", ["new/.", "new/x/.."])
def test_a_path_that_can_only_be_a_folder_is_refused(box, path):
    with pytest.raises(IsADirectoryError):
        box.client().write_file(path, "text")
    assert not (box.work / "new").exists()


def test_a_write_makes_the_folders_that_a_link_leads_to(box):
    (box.work / "link").symlink_to("no/where")
    box.client().write_file("link", "text")
    assert (box.work / "no/where").read_text() == "text"
