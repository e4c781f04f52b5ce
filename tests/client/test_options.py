from supervisord_agent_client import Options, wire


def test_the_typed_keywords_are_the_wire_types_fields():
    on_the_wire = set(wire.JobSpec.__struct_fields__) - {"command"}
    assert set(Options.__annotations__) - {"extra_env"} == on_the_wire
