"""What happens around every command: finding it, parsing, reporting errors and exiting.

A command is imported only when it is used, to keep start-up fast.
"""

import gc
import os
import signal
import sys
from importlib import import_module
from itertools import takewhile
from typing import NoReturn

import click

from supervisord_agent_client import Invalid, SvaError, Unavailable, __version__

from .display.printing import report, tell
from .exit_codes import INTERRUPTED, SVA_FAILED

# The commands under each heading of `sva --help`.
_SECTIONS = {
    "Run jobs": "run start wait pickup ready schedule",
    "Run a project's Procfile": "up down",
    "Look at jobs": "list top show logs download events inbox ack",
    "Steer jobs": "cancel restart pause resume signal send attach queue",
    "Serve agents": "mcp hook setup",
    "Look after the box": (
        "idle clean status daemon shutdown activate service doctor completion remote"
    ),
    "Join many boxes": "relay fleet",
}
_NAMES = " ".join(_SECTIONS.values()).split()

# A command is in `commands/`, in the module of the same name, unless it is listed here.
_MODULES = {
    "commands.run": "start",
    "commands.wait": "pickup ready",
    "commands.project": "up down",
    "commands.list": "top",
    "commands.show": "download",
    "commands.events": "inbox ack",
    "commands.steer": "cancel restart pause resume signal",
    "commands.send": "attach",
    "commands.agents": "mcp hook",
    "commands.daemon": "status shutdown activate",
    "commands.upkeep": "clean doctor",
    "commands.fleet": "relay",
    "completion": "completion",
}

# What people type who know docker, systemd or pueue.
_ALIASES = {"ls": "list", "ps": "list", "add": "start", "kill": "cancel", "stop": "cancel"}


@click.command("help")
@click.argument("words", nargs=-1, metavar="[COMMAND]...")
@click.pass_context
def _help(ctx: click.Context, words: list[str]) -> None:
    """Show a command's help."""
    ctx = ctx.find_root()
    while words and isinstance(ctx.command, click.Group):
        name, command, words = ctx.command.resolve_command(ctx, list(words))
        assert command is not None
        ctx = click.Context(command, ctx, name)
    click.echo(ctx.get_help())


def _load(name: str) -> click.Command:
    module = next((each for each in _MODULES if name in _MODULES[each].split()), f"commands.{name}")
    members = vars(import_module(f".{module}", __package__)).values()
    return next(each for each in members if isinstance(each, click.Command) and each.name == name)


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return _NAMES

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name == "help":
            return _help
        name = _ALIASES.get(cmd_name, cmd_name)
        return _load(name) if name in _NAMES else None

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        try:
            return super().resolve_command(ctx, args)
        except click.NoSuchCommand as typo:
            raise click.NoSuchCommand(typo.command_name, possibilities=_NAMES, ctx=ctx) from None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, names in _SECTIONS.items():
            with formatter.section(heading):
                formatter.write_dl(
                    [
                        (f"{name:10}", command.get_short_help_str(formatter.width - 14))
                        for name in names.split()
                        if not (command := _load(name)).hidden
                    ]
                )
        formatter.write_paragraph()
        aliases = ", ".join(f"{alias} = {name}" for alias, name in _ALIASES.items())
        formatter.write_text(f"Other names: {aliases}.")
        formatter.write_text("`sva help COMMAND` gives a command's flags.")


@click.group(
    cls=Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="sva")
def sva() -> None:
    """Run shell commands as durable jobs.

    A job starts at most once, outlives whoever waits for it, and keeps its real exit code and
    output. The daemon starts by itself when a command needs it.

    \b
      sva run -- 'pytest -q'          run, show the output, exit with its code
      sva start --key ci-7 -- make    start in the background
      sva pickup --wait 10m ci-7      come back for the result

    An ID is a job's id, the start of one, or its name. list, wait, logs, cancel, restart, pause
    and resume take several, or select jobs by --all, --state, --label, --name and --queue.

    \b
      sva start --name lint --label batch=7 -- make lint
      sva wait --label batch=7        exit 0 only if they all succeeded
      sva logs --state failed -n 20   the last lines of each failure
      sva restart --state failed      run the failures again
      sva cancel --all                stop all of your jobs
    """
    gc.freeze()  # Imports are done. Collecting them at exit would take longer than a short job.
    gc.enable()


def run() -> NoReturn:
    _open_closed_streams()
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # So that `sva logs ID | head` ends quietly.
    # Guess whether to report errors as JSON. Parsing the `--json` option replaces the guess.
    wanted = {"json": "--json" in takewhile(lambda word: word != "--", sys.argv)}
    try:
        sys.exit(sva.main(prog_name="sva", standalone_mode=False, obj=wanted))
    except click.Abort:
        if wanted["json"]:
            report(Unavailable("Interrupted. What was already asked for may go on."), True)
        sys.exit(INTERRUPTED)
    except click.exceptions.NoArgsIsHelpError as help_text:
        help_text.show()
    except click.ClickException as error:
        context = getattr(error, "ctx", None)
        command = context.command_path if context else "sva"
        report(Invalid(f"{error.format_message()} See `{command} --help`."), wanted["json"])
    except SvaError as error:
        report(error, wanted["json"])
    except OSError as error:
        failure = SvaError(f"cannot go on: {error}. Jobs are not affected.")
        try:
            report(failure, wanted["json"])
        except OSError:  # It is stdout that fails.
            tell(str(failure))
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # So the flush at exit cannot fail again.
    except Exception as error:
        if not wanted["json"]:
            raise
        sys.excepthook(type(error), error, error.__traceback__)
        report(SvaError(f"sva itself failed: {error!r}. Its traceback is on stderr."), True)
    sys.exit(SVA_FAILED)


def _open_closed_streams() -> None:
    """Open /dev/null in their place. After `>&-`, job output would go to a socket on fd 1."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            descriptor = os.open(os.devnull, os.O_RDWR)  # Takes the lowest free descriptor.
            os.set_inheritable(descriptor, True)
            setattr(sys, name, os.fdopen(descriptor, mode, closefd=False))
