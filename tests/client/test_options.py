import io
import os
import tempfile
from collections.abc import Sequence
from datetime import timedelta
from typing import get_args, get_origin
from unittest import mock

import pytest

from supervisord_agent_client import Invalid, Options, platforms
from supervisord_agent_client._client.options import describe
from supervisord_agent_client.protocol import wire


def test_the_typed_keywords_are_the_wire_types_fields():
    on_the_wire = set(wire.JobSpec.__struct_fields__) - {"command"}
    assert set(Options.__annotations__) == on_the_wire


@pytest.mark.parametrize("declared", list(wire.job_options()), ids=lambda each: each[0])
def test_a_typed_keyword_takes_what_its_declaration_parses(declared):
    name, plain_type, option = declared
    accepted = get_args(Options.__annotations__[name])
    assert (timedelta in accepted) == (option.kind == "duration")
    assert (Sequence in map(get_origin, accepted)) == (get_origin(plain_type) is list)
    if get_origin(plain_type) not in (list, dict):
        assert plain_type in accepted


def test_options_are_parsed_by_their_kind_and_one_value_stands_for_a_list():
    given = {"delay": "2m", "memory": "2M", "after": "a", "after_any": ("b", "c"), "writable": "w"}
    spec = describe("true", given)
    assert (spec.delay, spec.memory, spec.after, spec.after_any) == (
        120,
        2 << 20,
        ["a"],
        ["b", "c"],
    )
    assert spec.writable == [f"{os.getcwd()}/w"]


def test_a_variable_that_is_unset_while_the_environment_is_read_is_left_out(monkeypatch):
    monkeypatch.setenv("STAYS", "here")
    names = [*os.environb, b"JUST_UNSET"]
    with mock.patch.object(type(os.environb), "__iter__", return_value=iter(names)):
        variables = describe("true", {}).env
    assert variables["STAYS"] == "here"
    assert "JUST_UNSET" not in variables


@pytest.fixture(params=["no Umask line", "no /proc"])
def proc_tells_no_umask(request, monkeypatch):
    status = io.BytesIO(b"Name:\tpython\nState:\tR (running)\n")
    outcome = FileNotFoundError() if request.param == "no /proc" else [status]
    monkeypatch.setattr(platforms, "open", mock.Mock(side_effect=outcome), raising=False)


@pytest.mark.parametrize("umask", [0, 0o027, 0o777])
def test_the_umask_is_found_without_proc_and_without_changing_it(
    proc_tells_no_umask, umask, tmp_path, monkeypatch
):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    before = os.umask(umask)
    try:
        with mock.patch.object(os, "umask", side_effect=AssertionError):
            assert describe("true", {}).umask == umask
    finally:
        os.umask(before)
    assert list(tmp_path.iterdir()) == []


def test_a_umask_that_cannot_be_found_is_not_guessed(proc_tells_no_umask, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    assert describe("true", {"umask": 0o027}).umask == 0o027
    with pytest.raises(Invalid, match="Set TMPDIR"):
        describe("true", {})
