import pytest

from supervisord_agent.daemon.api.callers import Callers
from supervisord_agent.daemon.api.handlers import Handlers
from supervisord_agent.settings import Settings
from supervisord_agent.store.writer import Store
from supervisord_agent_client.home import Home
from supervisord_agent_client.protocol import wire


class Novel(wire.Op, tag="novel"):
    pass


async def test_a_request_with_no_handler_is_no_success(tmp_path):
    home, settings = Home(tmp_path), Settings()
    async with Store(home, settings) as store:
        callers = Callers({}, None, allow_sandboxed=True)
        handlers = Handlers(home, settings, store, None, None, None, callers, None, None)
        with pytest.raises(AssertionError, match="Novel"):
            await handlers.handle(wire.Request(wire.VERSION, 1, Novel()), None)
