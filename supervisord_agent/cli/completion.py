"""What the shell suggests for an argument. It never starts a daemon."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import click

from supervisord_agent_client import Client, SvaError
from supervisord_agent_client.protocol.records import UNFINISHED_STATES

from .display.printing import escaped

_CALL_TIMEOUT = 2.0
# Bash inserts suggestions unquoted, so a name with other characters could run as shell code.
_PLAIN_WORD = r"\w[\w@%+./-]*"


def _completer(words_of: Callable[[Client], dict[str, str]]) -> Callable[..., list[Any]]:
    """`words_of` returns suggestions and their descriptions. It is asked only if a daemon runs."""

    def complete(ctx: click.Context, param: click.Parameter, typed: str) -> list[Any]:
        from click.shell_completion import CompletionItem

        words = {}
        flags = {name: ctx.params.get(name) for name in ("owner", "home", "host", "via")}
        with suppress(SvaError), Client(**flags, autostart=False, patience=_CALL_TIMEOUT) as client:
            # Skip remote hosts: ssh could be slow, or ask for a passphrase while the user types.
            is_remote = client.host or ctx.params.get("hosts") or ctx.params.get("vias")
            if not is_remote and client.daemon_listens():
                words = words_of(client)
        return [
            CompletionItem(word, help=escaped(description[:60]))
            for word, description in words.items()
            if word.startswith(typed) and re.fullmatch(_PLAIN_WORD, word)
        ]

    return complete


@_completer
def job_ids(client: Client) -> dict[str, str]:
    newest = client.list(all_owners=True)
    unfinished = client.list(UNFINISHED_STATES, all_owners=True)
    words: dict[str, str] = {}
    for job in newest + unfinished:
        own_name = job.name if job.owner == client.owner else None
        for word in filter(None, (own_name, job.id)):
            words.setdefault(word, f"{job.state}: {job.command}")
    return words


@_completer
def queue_names(client: Client) -> dict[str, str]:
    return {queue.name: f"{queue.queued} queued" for queue in client.queues()}


@_completer
def schedule_names(client: Client) -> dict[str, str]:
    return {each.name: f"{each.cron}: {each.command}" for each in client.schedules()}


paths = click.Path().shell_complete  # The shell itself completes file names.
