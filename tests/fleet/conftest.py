import re
from contextlib import ExitStack, suppress

import pytest

from supervisord_agent_client import Client, Unavailable
from supervisord_agent_client.fleet import Fleet
from tests.harness import until
from tests.needs import require

from .servers import NEEDED, Servers, program


class Site:
    """Servers, and the test's box as their box `one`."""

    def __init__(self, box):
        self._box = box
        self._log = box.root / "relay.log"
        self._log.touch()
        self.relay = None
        self.clients = ExitStack()

    def serve(self, **options):
        servers = Servers(self._box.root / "nats", ["one", "two"], **options)
        self.servers = self._box.cleanup.enter_context(servers).start()
        self.server = servers.all[0]
        fleet = Fleet(servers.url(), signing_key=servers.signing_key)
        self.fleet = self._box.cleanup.enter_context(fleet)
        return self

    def start_relay(self, *flags, url=None, **options):
        url = url or self.servers.url("one")
        with self._log.open("a") as log:
            command = ["relay", "--nats", url, "--box", "one", *flags]
            self.relay = self._box.popen(*command, stderr=log, **options)

    def start_control(self, **options):
        """A client of the box, once its relay has reported and takes requests."""
        before = self.fleet.boxes()
        self.start_relay("--control", **options)
        until(lambda: self.fleet.boxes() != before)
        until(self._answers)  # That report may have been the last of an earlier relay.
        return self.client()

    def _answers(self):
        with Client(host=self.fleet.host("one")) as client, suppress(Unavailable):
            return client.status()

    def stop_relay(self):
        if self.relay is not None:
            self.relay.kill()
            self.relay.wait()

    def client(self, **options):
        return self.clients.enter_context(Client(host=self.fleet.host("one"), **options))

    def log(self):
        return self._log.read_text()


@pytest.fixture
def bare_site(box):
    """It has no server until `serve`."""
    require(program(), NEEDED)
    site = Site(box)
    yield site
    site.clients.close()
    site.stop_relay()  # A live relay would start the daemon again.
    assert "Traceback" not in site.log()
    assert not re.search(r"\bS[OU][A-Z2-7]{56}", site.log() + box.logs())  # A private key.


@pytest.fixture
def site(bare_site):
    """The shipped configuration, with its stream and bucket."""
    assert bare_site.serve().fleet.boxes() == []
    return bare_site
