"""Bad input gets a specific error, changes nothing, and the daemon serves on."""

import math

import pytest

from supervisord_agent_client import Invalid, NotFound
from supervisord_agent_client.protocol import wire
from tests.dealer import connect_dealer

BAD_STARTS = [
    ("", {}, "empty"),
    (" \n", {}, "empty"),
    ([], {}, "empty"),
    (["", "x"], {}, "empty"),
    ("echo \0", {}, "NUL"),
    (["echo", "\0"], {}, "NUL"),
    ("x" * ((1 << 20) + 1), {}, "1 MiB"),
    ("x" * (17 << 20), {}, "1 MiB"),
    (None, {}, "command as text"),
    (["sleep", 5], {}, "command as text"),
    ("true", {"cwd": "/no/such/place"}, "/no/such/place"),
    ("true", {"cwd": "/dev/null"}, "Not a directory"),
    ("true", {"cwd": "/\0"}, "NUL"),
    ("true", {"timeout": -1}, "timeout"),
    ("true", {"timeout": 0}, "timeout"),
    ("true", {"timeout": math.nan}, "timeout"),
    ("true", {"timeout": "soon"}, "timeout"),
    ("true", {"cpu": math.nan}, "cpu"),
    ("true", {"wait": -1}, "wait"),
    ("true", {"key": ""}, "key"),
    ("true", {"key": "k" * 1025}, "key"),
    ("true", {"key": 5}, "key"),
    ("true", {"key": "\udcff"}, "UTF-8"),
    ("true", {"name": "\x1b[2J"}, "name"),
    ("true", {"labels": {"n": 1}}, "labels"),
    ("true", {"extra_env": {"A=B": ""}}, "A=B"),
    ("true", {"extra_env": {"A": "\0"}}, "'A'"),
    ("true", {"extra_env": {"A": 1}}, "mappings of text"),
    ("true", {"extra_env": {"BIG": "x" * 200_000}}, "BIG"),
    ("true", {"extra_env": {f"V{n}": "x" * 100_000 for n in range(11)}}, "environment is"),
    ("true", {"stderr": "elsewhere"}, "stderr"),
    ("true", {"tiemout": 5}, "tiemout"),
]


def assert_untouched(box, sva):
    assert (sva.status().seq, sva.list(all_owners=True)) == (0, [])
    assert not (box.home / "jobs").exists()
    assert sva.run("true").ok


def test_bad_starts(box, sva):
    for command, options, cause in BAD_STARTS:
        with pytest.raises(Invalid, match=cause):
            sva.run(command, **options)
    assert_untouched(box, sva)


def test_bad_lookups(box, sva):
    for call in (sva.get, sva.wait, sva.cancel, sva.read, sva.ack, lambda id: sva.signal(id, 15)):
        for unknown in ("jnosuchjob", "../../etc", "' OR 1=1 --"):
            with pytest.raises(NotFound, match="No job has the id"):
                call(unknown)
    for call, cause in [
        (lambda: sva.wait_any([]), "at least one"),
        (lambda: sva.list(state="finished"), "finished"),
        (lambda: sva.list(state=5), "states"),
        (lambda: sva.list(limit=0), "limit"),
        (lambda: sva.read("x", offset=-1), "offset"),
        (lambda: sva.read("x", stream="../command"), "stream"),
        (lambda: sva.cancel("x", grace=-1), "grace"),
        (lambda: sva.signal("x", "NOPE"), "NOPE"),
        (lambda: sva.start("true", env={"\udcff": ""}), "variable name"),
        (lambda: next(sva.events(since=-1)), "since"),
        (lambda: sva.for_owner("a\nb").start("true"), "owner"),
    ]:
        with pytest.raises(Invalid, match=cause):
            call()
    assert_untouched(box, sva)


def test_a_job_in_place_of_its_id_is_refused_with_the_fix(sva):
    job = sva.wait(sva.start("true").id)
    for call in (sva.ack, sva.get, sva.wait, sva.wait_any, sva.cancel, sva.restart):
        for given in (job, [job], None):
            with pytest.raises(Invalid, match=r"must be text.*`job\.id`"):
                call(given)
    assert [each.id for each in sva.inbox()] == [job.id]


@pytest.fixture
def ask(box, sva):
    return connect_dealer(box)


def test_bad_frames(box, sva, ask):
    job = {"command": "true", "key": "k", "cwd": "/", "env": {}}
    idle = {"v": 1, "id": 7, "request": {"op": "idle"}}
    for frames, request_id, cause in [
        ([b""], None, "Bad request"),
        ([b"\xff\x00{"], None, "Bad request"),
        ([b'{"v": 1, "id": 7, "owner": "\xff"}'], 7, "Bad request"),
        ([b'{"x": ' + b"[" * 100_000], None, "Bad request"),
        ([[1, 2]], None, "Expected `object`"),
        ([b"", idle], 7, "one frame"),
        ([idle | {"padding": "x" * wire.MAX_FRAME}], 7, "16 MiB"),
        ([idle | {"v": 2}], 7, "protocol version 1, not 2"),
        ([{"v": 2, "id": 7, "novel": True}], 7, "protocol version 1, not 2"),
        ([idle | {"wait": -1}], 7, "wait"),
        ([idle | {"request": {"op": "dance"}}], 7, "dance"),
        ([idle | {"request": {"op": "start", "job": job | {"novel": 1}}}], 7, "novel"),
        ([idle | {"request": {"op": "start", "job": job | {"cwd": "here"}}}], 7, "absolute"),
    ]:
        reply = ask(*frames)
        assert (reply["id"], reply["error"]["code"]) == (request_id, "invalid"), cause
        assert cause in reply["error"]["message"]
    assert_untouched(box, sva)


def test_a_good_frame_runs_a_job(ask):
    job = {"command": "echo hello", "key": "k", "cwd": "/", "env": {}}
    reply = ask({"v": 1, "id": 1, "wait": None, "request": {"op": "start", "job": job}})
    assert (reply["v"], reply["id"], reply["result"]["job"]["tail"]) == (1, 1, "hello\n")
