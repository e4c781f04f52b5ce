"""`sva remote`: what a client runs on another machine when it logs in there."""

import click


@click.command(hidden=True)
def remote() -> None:
    """Answer a client that has come in through ssh, until stdin ends."""
    from supervisord_agent_client.remote import serve_login

    serve_login()
