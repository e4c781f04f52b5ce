"""One connection to a server."""

import asyncio
from contextlib import suppress

import pytest

from supervisord_agent_client import Unavailable
from supervisord_agent_client._remote.nats.connection import FAILURES
from tests.harness import pause


def test_a_connection_that_breaks_with_messages_unsent_is_known_to_be_lost(bare_site):
    site = bare_site.serve()

    async def publish_through_a_reset(connection):
        pause(site.server.process.pid)
        await connection.nats.publish("unread")  # So that the server's end resets the connection.
        await asyncio.sleep(0.01)
        site.server.kill()
        with suppress(*FAILURES):
            while True:
                await connection.nats.publish("unsent")
                await asyncio.sleep(0)
        await asyncio.wait_for(connection.lost(), 10)

    with pytest.raises(Unavailable, match="was lost"):
        site.servers.use(publish_through_a_reset)
