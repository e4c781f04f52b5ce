"""A short run of the campaign, and the wire that makes its cuts."""

import socket
from contextlib import closing
from queue import SimpleQueue

import pytest

from tests.boxes.campaign import campaign
from tests.boxes.routes import AFTER, BEFORE, MID_REPLY, Cut, Listener, Wire
from tests.client.ssh.sshd import LOOPBACK, SSHD
from tests.fleet.servers import NEEDED, program
from tests.needs import require


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_the_runner_in_the_docs_survives_each_kind_of_fault_through_each_transport(tmp_path):
    require(SSHD, "sshd, from openssh-server")
    require(program(), NEEDED)
    trials = campaign(tmp_path, count=64, seed=1)
    violations = {trial.transport: trial.violations for trial in trials}
    assert violations == {"stream": [], "function": [], "ssh": [], "nats": []}


@pytest.mark.parametrize(
    ("kind", "arrived", "returned"), [(BEFORE, 0, 0), (AFTER, 1000, 0), (MID_REPLY, 1000, 500)]
)
def test_a_cut_loses_what_its_kind_says(kind, arrived, returned):
    requests, made = SimpleQueue(), []

    def echo(connection):
        requests.put(request := connection.recv(1000, socket.MSG_WAITALL))
        connection.sendall(request)

    with closing(Listener(echo)) as server, closing(Wire(server.port)) as wire:
        wire.cut = Cut(kind, is_due=lambda: True, when_made=lambda: made.append(kind))
        with socket.create_connection((LOOPBACK, wire.port)) as client:
            client.sendall(bytes(1000))
            assert len(client.recv(1000, socket.MSG_WAITALL)) == returned
        # The server must still listen, because it may not have accepted the connection yet.
        assert (len(requests.get(timeout=30)), made) == (arrived, [kind])
