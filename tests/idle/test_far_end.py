"""The far end of a tunnel, while it does the work of `sva idle` or `sva shutdown`."""

import json
import threading

from supervisord_agent.idle.local_box import LocalBox
from supervisord_agent.remote.session import Session
from supervisord_agent_client._client.origin import own_origin
from supervisord_agent_client._remote.tunnel import Kind, Outbox
from supervisord_agent_client.home import Home


def ask_to_shut_down(box):
    outbox = Outbox()
    Session(outbox, Home(box.home), own_origin(), Kind.CLOSE).receive(Kind.SHUTDOWN, b"7")
    return outbox


async def test_slow_work_sends_heartbeats_until_its_answer(box, monkeypatch):
    exited = threading.Event()
    monkeypatch.setattr(LocalBox, "shut_down", lambda _: exited.wait(10) and 123)
    outbox = ask_to_shut_down(box)

    async def next_reply():
        return json.loads((await outbox.get())[1])

    assert [(await next_reply()).get("id") for _ in range(2)] == [None, None]
    exited.set()
    while (reply := await next_reply()).get("id") is None:
        pass
    assert (reply["id"], reply["result"]) == (7, 123)


async def test_an_unforeseen_fault_is_an_error_not_silence(box, monkeypatch):
    monkeypatch.setattr(LocalBox, "shut_down", lambda _: {}["pid"])
    outbox = ask_to_shut_down(box)
    while (message := await outbox.get())[0] == Kind.FRAME:
        pass
    assert message == (Kind.REFUSE, b"KeyError('pid')")
