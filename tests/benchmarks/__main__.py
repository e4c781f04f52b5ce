"""Measure sva against its targets, plain `subprocess` and the installed peers.

Prints a Markdown table, and exits 1 if a target is missed.
"""

import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path

from . import report
from .bench import GIB, Bench
from .rows import ROWS

# Not /tmp, which is often a tmpfs, where a synced commit is free.
DISK = Path("/var/tmp")
ROOM = 4 * GIB


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"only these of {', '.join(ROWS)}")
    parser.add_argument("--quick", action="store_true", help="only show that each row works")
    parser.add_argument(
        "--keep", action="store_true", help="leave the files: deleting them can slow the next run"
    )
    arguments = parser.parse_args()
    for name in set(arguments.rows) - ROWS.keys():
        parser.error(f"there is no row {name!r}. Choose from {', '.join(ROWS)}.")
    if shutil.disk_usage(DISK).free < ROOM:
        parser.error(f"{DISK} has less than {ROOM // GIB} GiB free. Make room there.")
    return arguments


def clear_environment():
    """Ignore the user's daemon and settings, and cache bytecode as an installed sva does."""
    for name in list(os.environ):
        if name.startswith(("SVA_", "TS_", "PUEUE_")) or name == "PYTHONDONTWRITEBYTECODE":
            del os.environ[name]


def measure(names, scratch, quick):
    """Returns whether any target was missed."""
    missed, methods = False, []
    print(report.HEADER, flush=True)
    for name in names:
        with Bench(scratch / name, quick) as bench:
            for figure in ROWS[name](bench):
                print(report.line(name, figure), flush=True)
                missed |= figure.missed
        methods.append(report.method(name, ROWS[name].__doc__, bench.raised))
    print("", *methods, sep="\n")
    return missed


def main():
    arguments = parse_arguments()
    clear_environment()
    print(report.conditions(DISK, arguments.quick), end="\n\n")
    scratch = Path(tempfile.mkdtemp(prefix="sva-bench-", dir=DISK))
    try:
        return measure(dict.fromkeys(arguments.rows or ROWS), scratch, arguments.quick)
    finally:
        # Delete last: ext4 without a journal creates files slowly after a mass deletion.
        if arguments.keep:
            print(f"The files are in {scratch}.", file=sys.stderr)
        else:
            shutil.rmtree(scratch)


sys.exit(int(main()))
