"""When a wait for a server gives up, in virtual time."""

import pytest

from supervisord_agent.daemon.supervision.patience import Patience
from supervisord_agent.daemon.supervision.ports import Sighting

OTHER_PORT = {9229: "127.0.0.1"}


def seen(hosts=OTHER_PORT, missing=80, holder="", cpu=0.0, printed=0):
    return Sighting(hosts, missing, holder, cpu, printed)


def gives_up_at(server, status=0):
    patience = Patience()
    times = (half / 2 for half in range(1200))
    return next((t for t in times if patience.is_spent(1000 + t, server(t), status)), None)


@pytest.mark.parametrize(
    ("server", "expected"),
    [
        pytest.param(lambda t: seen({}), None, id="slow, with no port"),
        pytest.param(lambda t: None, None, id="queued or paused"),
        pytest.param(lambda t: seen(missing=None), None, id="only its log line is missing"),
        pytest.param(lambda t: seen(cpu=t / 10), None, id="works behind a debug port"),
        pytest.param(lambda t: seen(cpu=t // 3), None, id="works in bursts"),
        pytest.param(lambda t: seen({}, holder="old" * (t < 3)), None, id="frees its port"),
        pytest.param(lambda t: seen({}, holder="old", cpu=t), 4.5, id="its port is taken"),
        pytest.param(lambda t: seen(cpu=t / 100), 4.5, id="rests on another port"),
        pytest.param(lambda t: seen(cpu=min(t, 60)), 64.5, id="works, and then rests"),
        pytest.param(lambda t: seen(printed=min(t, 20)), 24.5, id="prints, and then rests"),
        pytest.param(lambda t: seen(printed=t), 30.5, id="prints a heartbeat"),
        pytest.param(lambda t: None if t < 60 else seen(), 64.5, id="was paused"),
    ],
)
def test_only_a_server_that_will_not_get_its_port_is_given_up(server, expected):
    assert gives_up_at(server) == expected


def test_a_refusal_is_final_and_a_status_of_a_starting_server_is_not():
    up = seen(missing=None)
    assert [gives_up_at(lambda t: up, status) for status in (401, 429, 503)] == [2, None, None]
