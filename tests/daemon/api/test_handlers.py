from supervisord_agent.daemon import serve  # noqa: F401 (it fills the table)
from supervisord_agent.daemon.api.table import HANDLERS
from supervisord_agent_client.protocol import wire


def requests(base=wire.Op):
    for each in base.__subclasses__():
        yield from requests(each) if each.__subclasses__() else [each]


def test_each_request_has_a_handler_that_returns_its_answer():
    returned = {op: handler.__annotations__["return"] for op, handler in HANDLERS.items()}
    assert returned[wire.Start] is wire.Started
    assert {op: kind or type(None) for op, kind in returned.items()} == {
        op: wire.answer_type(op) for op in requests()
    }
