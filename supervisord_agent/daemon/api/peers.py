"""Which process is behind each connection to a ZeroMQ socket."""

import asyncio

import zmq
from zmq.utils.monitor import parse_monitor_message

from supervisord_agent.system.walls import Peer
from supervisord_agent_client.protocol.wire import has_message

_ADDRESS = "inproc://accepted"


class Peers:
    """Each is identified when it is accepted. By its first request, its PID could be another's."""

    def __init__(self, server: zmq.Socket[bytes]) -> None:
        self._by_descriptor: dict[int, Peer] = {}
        self._server = server
        self._loop = asyncio.get_running_loop()
        server.monitor(_ADDRESS, zmq.EVENT_ACCEPTED)
        self._accepted = server.context.socket(zmq.PAIR)
        self._accepted.set(zmq.RCVHWM, 0)  # Or ZeroMQ's thread could wait for this one.
        self._accepted.connect(_ADDRESS)
        self._loop.add_reader(self._accepted.fileno(), self._identify_newcomers)
        self._identify_newcomers()

    def sender_of(self, frame: zmq.Frame) -> Peer | None:
        """`None` if it has hung up, and its descriptor no longer leads to it."""
        self._identify_newcomers()
        peer = self._by_descriptor.get(int(frame.get(zmq.SRCFD)))
        pid = int(str(frame.get("Peer-Address")).rpartition(":")[2])
        return peer if peer is not None and peer.pid == pid else None

    def close(self) -> None:
        self._loop.remove_reader(self._accepted.fileno())
        self._server.disable_monitor()
        self._accepted.close()

    def _identify_newcomers(self) -> None:
        while has_message(self._accepted):
            descriptor = parse_monitor_message(self._accepted.recv_multipart())["value"]
            self._by_descriptor[descriptor] = Peer(descriptor)
