"""`sva remote`: what a client runs on another machine when it logs in there."""

import asyncio

import click

from supervisord_agent_client import Invalid, __version__


@click.command(hidden=True)
@click.argument("client_version", required=False)
@click.argument("first_messages", type=bytes.fromhex, default="")
def remote(client_version: str | None, first_messages: bytes) -> None:
    """Be the far end of a client's tunnel, until stdin ends."""
    if client_version is None:
        raise Invalid(f"This host has sva {__version__}. Upgrade the client, which is older.")
    from supervisord_agent.remote.session import serve_login

    asyncio.run(serve_login(first_messages))
