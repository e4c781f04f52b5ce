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

from .display.printing import given, report, tell
from .exit_codes import INTERRUPTED, SVA_FAILED

# Under each heading of `sva --help`: the modules in `commands/`, each with its commands.
_SECTIONS = {
    "Run jobs": {"run": "run start", "wait": "wait pickup ready inbox ack"},
    "Run a project's Procfile": {"project": "up down"},
    "Look at jobs": {"list": "list top", "show": "show logs download", "events": "events"},
    "Steer jobs": {"steer": "cancel restart pause resume signal", "send": "send attach"},
    "Move files": {"cp": "cp"},
    "Choose when jobs start": {"queue": "queue", "schedule": "schedule"},
    "Serve agents": {"agents": "mcp hook", "setup": "setup", "builtin": "builtin-shell"},
    "Look after the box": {
        "idle": "idle",
        "daemon": "clean status daemon shutdown activate",
        "installation": "service doctor completion",
    },
    "Join many boxes": {"fleet": "relay fleet", "remote": "remote"},
}
_MODULES = {
    name: module
    for section in _SECTIONS.values()
    for module, names in section.items()
    for name in names.split()
}

# What people type who know docker, systemd or pueue.
_ALIASES = {"ls": "list", "ps": "list", "add": "start", "kill": "cancel", "stop": "cancel"}
_HELP = {"help_option_names": ["-h", "--help"], "max_content_width": 100, "show_default": True}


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
    members = vars(import_module(f".commands.{_MODULES[name]}", __package__)).values()
    return next(each for each in members if isinstance(each, click.Command) and each.name == name)


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name == "help":
            return _help
        name = _ALIASES.get(cmd_name, cmd_name)
        return _load(name) if name in _MODULES else None

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        try:
            return super().resolve_command(ctx, args)
        except click.NoSuchCommand as typo:
            raise click.NoSuchCommand(typo.command_name, possibilities=_MODULES, ctx=ctx) from None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = formatter.width - 14
        for heading, modules in _SECTIONS.items():
            names = [name for name in " ".join(modules.values()).split() if not _load(name).hidden]
            rows = [(f"{name:10}", _load(name).get_short_help_str(width)) for name in names]
            with formatter.section(heading):
                formatter.write_dl(rows)
        formatter.write_paragraph()
        aliases = ", ".join(f"{alias} = {name}" for alias, name in _ALIASES.items())
        formatter.write_text(f"Other names: {aliases}.")
        formatter.write_text("`sva help COMMAND` gives a command's flags.")


@click.group(cls=Commands, context_settings=_HELP)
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
    given.json = "--json" in takewhile(lambda word: word != "--", sys.argv)
    try:
        sys.exit(sva.main(prog_name="sva", standalone_mode=False))
    except click.Abort:
        if given.json:
            report(Unavailable("Interrupted. What was already asked for may go on."))
        sys.exit(INTERRUPTED)
    except click.exceptions.NoArgsIsHelpError as help_text:
        help_text.show()
    except click.ClickException as error:
        context = getattr(error, "ctx", None)
        command = context.command_path if context else "sva"
        report(Invalid(f"{error.format_message()} See `{command} --help`."))
    except SvaError as error:
        report(error)
    except OSError as error:
        failure = SvaError(f"cannot go on: {error}. Jobs are not affected.")
        try:
            report(failure)
        except OSError:  # It is stdout that fails.
            tell(str(failure))
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # So the flush at exit cannot fail again.
    except Exception as error:
        if not given.json:
            raise
        sys.excepthook(type(error), error, error.__traceback__)
        report(SvaError(f"sva itself failed: {error!r}. Its traceback is on stderr."))
    sys.exit(SVA_FAILED)


def _open_closed_streams() -> None:
    """Open /dev/null in their place. After `>&-`, job output would go to a socket on fd 1."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            descriptor = os.open(os.devnull, os.O_RDWR)  # Takes the lowest free descriptor.
            os.set_inheritable(descriptor, True)
            setattr(sys, name, os.fdopen(descriptor, mode, closefd=False))
