"""Every request field has a limit, above real use, and is refused quickly past it.

The fields are found by walking the wire types, so a new one is tested as soon as it exists.
"""

import os
from functools import cache

import psutil
import pytest
from msgspec import inspect as types
from msgspec.json import encode

from supervisord_agent.daemon.serve import request_type
from supervisord_agent.files.job_folder import JobFolder
from supervisord_agent_client import Invalid
from supervisord_agent_client.protocol import wire
from tests.dealer import connect_dealer
from tests.harness import until

# Limits that the wire types cannot express, so the daemon checks them. For each field: its bound,
# and the word that names it in the error.
STATED_BY_THE_DAEMON = {
    "v": (wire.VERSION, "version"),
    "command": (wire.MAX_COMMAND, "command"),
    "cwd": (4096, "cwd"),
    "workspace": (4000, "workspace"),
    "writable": (4000, "writable"),
    "env": (128 << 10, "environment"),
    "extra_env": (128 << 10, "environment"),
}
CLOSED = (types.BoolType, types.NoneType, types.LiteralType, types.EnumType)
NO_LIMIT = object()


def smallest(kind):
    """A small value that is within the limits. A slash is good as a path, a name and a key."""
    match kind:
        case types.Metadata():
            return smallest(kind.type)
        case types.UnionType():
            return smallest(kind.types[0])
        case types.StructType():
            tag = {kind.tag_field: kind.tag} if kind.tag else {}
            return tag | {f.encode_name: smallest(f.type) for f in kind.fields if f.required}
        case types.LiteralType():
            return kind.values[0]
        case types.IntType() | types.FloatType():
            return max(1, kind.ge or 1)
        case types.ListType():
            return [smallest(kind.item_type)]
    values = {types.StrType: "/", types.BytesType: b"/", types.BoolType: False, types.DictType: {}}
    return values[type(kind)]


@cache
def names(count):
    return [f"k{number}" for number in range(count)]


def excesses(kind, path=(), stated=None):
    """Yields a field's path with a value of `kind` that is just past one limit of that field."""
    match kind:
        case types.Metadata():
            yield from excesses(kind.type, path, stated)
        case types.UnionType():
            for member in kind.types:
                yield from excesses(member, path, stated)
        case types.StructType(cls=wire.Binary):
            for where, value in excesses(kind.fields[0].type, path, stated):
                yield where, value if value is NO_LIMIT else {"base64": value}
        case types.StructType():
            for field in kind.fields:
                name = field.encode_name
                inner = (*path, kind.tag, name) if kind.tag else (*path, name)
                bound, _ = STATED_BY_THE_DAEMON.get(name, (None, None))
                for where, value in excesses(field.type, inner, bound):
                    yield where, value if value is NO_LIMIT else smallest(kind) | {name: value}
        case types.IntType() | types.FloatType():
            most = next((n for n in (kind.le, kind.lt, stated) if n is not None), None)
            least = next((n for n in (kind.ge, kind.gt, stated) if n is not None), None)
            yield path, NO_LIMIT if most is None else most + 1
            yield path, NO_LIMIT if least is None else least - 1
        case types.StrType() | types.BytesType():
            most = kind.max_length or stated
            yield path, NO_LIMIT if most is None else smallest(kind) * (most + 1)
        case types.ListType():
            most = kind.max_length
            yield path, NO_LIMIT if most is None else smallest(kind) * (most + 1)
            for where, value in excesses(kind.item_type, path, stated):
                yield where, value if value is NO_LIMIT else [value]
        case types.DictType():
            most, item = kind.max_length, smallest(kind.value_type)
            yield path, NO_LIMIT if most is None else dict.fromkeys(names(most + 1), item)
            for where, key in excesses(kind.key_type, path, stated):
                yield where, key if key is NO_LIMIT else {key: item}
            for where, value in excesses(kind.value_type, path, stated):
                yield where, value if value is NO_LIMIT else {"k": value}
        case _ if not isinstance(kind, CLOSED):
            yield path, NO_LIMIT


def every_excess():
    return excesses(types.type_info(request_type()))


def test_every_request_field_has_a_limit():
    unlimited = {".".join(path) for path, request in every_excess() if request is NO_LIMIT}
    assert not unlimited, "Bound each with Meta: ge and le, or max_length."


def cpu_seconds(process):
    return sum(process.cpu_times()[:2])


def test_past_any_limit_a_request_is_refused_by_name_with_little_work(box, sva):
    ask, daemon = connect_dealer(box), psutil.Process(box.daemon.pid)
    sva.run("true", name="/", wait=None)  # So that a request about a job finds one.
    seq, tried = sva.status().seq, set()
    for path, request in every_excess():
        if request is NO_LIMIT:
            continue
        before = cpu_seconds(daemon)
        reply = ask(encode(request))
        error = reply.get("error") or reply["result"]["refusal"]  # A tool answers with its refusal.
        assert cpu_seconds(daemon) - before < 1, path  # Not wall time, which load stretches.
        assert error.get("code") == "invalid", (path, error)
        _, name = STATED_BY_THE_DAEMON.get(path[-1], (None, path[-1]))
        assert name in error["message"] or path[-1] in error["message"], (path, error)
        assert len(error["message"]) < 1000, path
        tried.add(".".join(path))
    assert {"owner", "request.start.job.labels", "request.read.offset"} <= tried
    assert sva.status().seq == seq


def test_the_limits_lie_above_heavy_real_use(sva):
    files = [f"src/package/file{number}.py" for number in range(20_000)]
    job = sva.for_owner("team/" + "o" * 200).run(
        ["bash", "-c", 'echo $# ${#CERTIFICATES} "$SERVICE_999_PORT"', "bash", *files],
        key="conversation/turn/step/" + "k" * 500,
        name="n" * 200,
        labels={f"label-{number}": "v" * 1000 for number in range(50)},
        env={f"SERVICE_{number}_PORT": "8080" for number in range(1000)},
        extra_env={"CERTIFICATES": "c" * 100_000, "PATH": "/usr/bin:/bin"},
        timeout="365d",
        wait="30d",
    )
    assert job.tail == "20000 100000 8080\n"
    assert sva.wait_any([job.id] * 1000).id == job.id


def long_folder(parent, size, letter):
    path = os.fsencode(parent)
    while (room := size - len(path)) > 0:
        path += b"/" + letter * (room - 1 if room <= 256 else 200)
    os.makedirs(path)
    return os.fsdecode(path)


@pytest.mark.parametrize(("count", "size", "letter"), [(40, 1800, b"a"), (64, 4000, b"\xff")])
def test_a_sandbox_with_many_long_paths_keeps_its_result(
    box, sva, bubblewrap_works, count, size, letter
):
    cwd, *paths = (long_folder(box.root / str(n), size, letter) for n in range(count + 1))
    options = {"sandbox": "workspace", "writable": paths, "cwd": cwd}
    job = sva.run("echo hi | tee $SVA_ARTIFACTS/a", wait=None, **options)
    assert (job.state, job.tail, len(job.artifacts)) == ("succeeded", "hi\n", 1)

    job = sva.start("echo ready; sleep 99", timeout=1, **options)
    until(lambda: sva.get(job.id).output_bytes)
    box.stop_daemon()
    until(lambda: not os.listdir(box.home / "keepers"))  # Only the exit file is left to tell.
    box.start_daemon()
    assert sva.wait(job.id).state == "timed_out"


def test_an_error_that_quotes_a_long_path_which_is_not_utf_8_arrives_whole(
    box, sva, bubblewrap_works
):
    path = long_folder(box.root / "long", 3990, b"\xff")
    missing = sva.run("true", wait=None, sandbox="workspace", writable=f"{path}/missing")
    assert missing.reason.endswith("/missing' does not exist. Create it, or leave it out.")
    cwd = long_folder(box.home / "long", 3990, b"\xff")
    hidden = sva.run("true", wait=None, sandbox="workspace", workspace=".", cwd=cwd)
    assert hidden.reason.endswith("which the sandbox hides. Give another cwd.")
    with pytest.raises(Invalid, match="up to 4,000 bytes"):
        sva.start("true", sandbox="workspace", cwd=long_folder(path, 4090, b"a"))


def test_the_longest_token_is_in_the_exit_record(box, sva):
    job, token = sva.start("cat", stdin=True), "\U0001f600" * 256
    request = {"op": "send", "id": job.id, "data": b"a", "eof": True, "token": token}
    assert "error" not in connect_dealer(box)(
        encode({"v": wire.VERSION, "id": 1, "owner": job.owner, "request": request})
    )
    sva.wait(job.id)
    assert token in JobFolder(str(box.home), job.id).read_exit()["obeyed"]


def test_more_variables_than_the_kernel_would_pass_on_are_refused(sva):
    with pytest.raises(Invalid, match="over the limit of 100,000"):
        sva.start("true", env={f"{number:x}": "" for number in range(140_000)})
