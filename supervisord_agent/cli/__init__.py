"""The `sva` command: an ordinary user of the client."""

import signal
import sys
from itertools import takewhile
from typing import NoReturn

import click

from supervisord_agent_client import Invalid, SvaError, wire

from .. import __version__
from ..text import one_line
from . import box, jobs, logs, results
from .common import INTERRUPTED, SVA_FAILED, print_json, tell


@click.group(
    commands=[*jobs.COMMANDS, logs.logs, *results.COMMANDS, *box.COMMANDS],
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
    """


def main() -> NoReturn:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # So that `sva logs ID | head` ends quietly.
    try:
        sys.exit(sva.main(prog_name="sva", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as help_text:
        help_text.show()
        sys.exit(SVA_FAILED)
    except click.ClickException as error:
        context = getattr(error, "ctx", None)
        command = context.command_path if context else "sva"
        _fail(Invalid(f"{error.format_message()} See `{command} --help`."))
    except SvaError as error:
        _fail(error)
    except click.Abort:
        sys.exit(INTERRUPTED)


def _fail(error: SvaError) -> NoReturn:
    own_arguments = takewhile(lambda word: word != "--", sys.argv)
    if "--json" in own_arguments:
        print_json(
            {"error": wire.Failure(error.code, one_line(str(error)), error.job_id, error.key)}
        )
    else:
        tell(str(error))
    sys.exit(SVA_FAILED)
