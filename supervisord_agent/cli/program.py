"""What happens around every command: parsing, reporting errors and exiting."""

import gc
import os
import signal
import sys
from itertools import takewhile
from typing import NoReturn

import click

from supervisord_agent_client import Invalid, SvaError, Unavailable, __version__

from .command_table import Commands
from .display.printing import report, tell
from .exit_codes import INTERRUPTED, SVA_FAILED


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
