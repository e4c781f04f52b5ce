"""`sva idle`: whether the box can be paused. It never starts a daemon."""

from contextlib import suppress

import click

from supervisord_agent_client import Client, Idle, Unavailable
from supervisord_agent_client.home import Home

from .common import json_option, print_json

_IDLE_PATIENCE = 2.0


@click.command()
@click.option(
    "--home",
    "homes",
    metavar="DIR",
    multiple=True,
    help="A folder to check. Can be repeated. [default: $SVA_HOME]",
)
@json_option
def idle(homes: tuple[str, ...], as_json: bool) -> int:
    """Say whether anything is running. Needs no daemon.

    Exits 0 only when certainly idle, 1 when a job is running or queued, and 125 when it cannot
    tell, which includes a home that does not exist.
    """
    from ..idle import from_counts

    distinct = {home.path: home for home in map(Home, homes or [None])}
    answers = [_idle(home) for home in distinct.values()]
    total = from_counts(sum(a.running for a in answers), sum(a.queued for a in answers))
    if as_json:
        print_json(total)
    else:
        queued = f", {total.queued} queued" if total.queued else ""
        click.echo(f"{'idle' if total.idle else 'busy'}: {total.running} running{queued}")
    return 0 if total.idle else 1


def _idle(home: Home) -> Idle:
    from ..idle import from_files

    with suppress(Unavailable):
        if home.daemon_listens():
            with Client(home=home.path, autostart=False, patience=_IDLE_PATIENCE) as client:
                return client.idle()
    return from_files(home)
