import os
from unittest import mock

from supervisord_agent_client import Options, wire
from supervisord_agent_client._api.options import describe


def test_the_typed_keywords_are_the_wire_types_fields():
    on_the_wire = set(wire.JobSpec.__struct_fields__) - {"command"}
    assert set(Options.__annotations__) - {"extra_env"} == on_the_wire


def test_a_variable_that_is_unset_while_the_environment_is_read_is_left_out(monkeypatch):
    monkeypatch.setenv("STAYS", "here")
    names = [*os.environb, b"JUST_UNSET"]
    with mock.patch.object(type(os.environb), "__iter__", return_value=iter(names)):
        variables = describe("true", {}).env
    assert variables["STAYS"] == "here"
    assert "JUST_UNSET" not in variables
