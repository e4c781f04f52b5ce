"""Shell completion. It asks the local daemon if that is running, and never starts a daemon."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

import click

from supervisord_agent_client import Client, SvaError
from supervisord_agent_client.protocol.records import UNFINISHED_STATES

from .display.printing import escaped
from .options import JobId

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

Completer = Callable[[click.Context, click.Parameter, str], list["CompletionItem[str]"]]

_CALL_TIMEOUT = 2.0
# Bash inserts suggestions unquoted, so a name with other characters could run as shell code.
_PLAIN_WORD = r"\w[\w@%+./-]*"


def _completer(words_of: Callable[[Client], dict[str, str]]) -> Completer:
    """Make a click completer from a function that returns suggestions and their descriptions."""

    def complete(
        ctx: click.Context, param: click.Parameter, typed: str
    ) -> list["CompletionItem[str]"]:
        from click.shell_completion import CompletionItem

        words = {}
        flags = {name: ctx.params.get(name) for name in ("owner", "home", "host")}
        with suppress(SvaError), Client(**flags, autostart=False, patience=_CALL_TIMEOUT) as client:
            # Skip remote hosts: ssh could be slow, or ask for a passphrase while the user types.
            if client.host is None and not ctx.params.get("hosts") and client.daemon_listens():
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
id_argument = click.argument("id", type=JobId(), shell_complete=job_ids)


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> int:
    """Print the script that completes commands and job ids.

    \b
      eval "$(sva completion bash)"     in ~/.bashrc
      eval "$(sva completion zsh)"      in ~/.zshrc, after compinit
      sva completion fish | source      in ~/.config/fish/config.fish
    """
    from click.shell_completion import shell_complete

    return shell_complete(ctx.find_root().command, {}, "sva", "_SVA_COMPLETE", f"{shell}_source")
