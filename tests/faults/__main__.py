"""The long campaign: `python -m tests.faults`."""

import shutil
import sys
import tempfile
import time
from pathlib import Path

import click

from .campaign import Plan, run


@click.command(context_settings={"show_default": True})
@click.option("--seed", default=Plan.seed, help="Fixes the orders and the sequence of faults.")
@click.option("--jobs", default=Plan.jobs, type=click.IntRange(1))
@click.option("--daemon-kills", default=Plan.daemon_kills, type=click.IntRange(1))
@click.option("--keeper-kills", default=Plan.keeper_kills, type=click.IntRange(0))
def main(**plan):
    """Run at least this many jobs and kills, and exit 1 if any promise was broken."""
    root, began = Path(tempfile.mkdtemp(prefix="sva-faults-")), time.monotonic()
    click.echo(f"Seed {plan['seed']}, in {root}")

    def report(progress):
        click.echo(f"{time.monotonic() - began:6,.0f} s: {progress}")

    violations, counts = run(root, Plan(**plan), report)
    for name, count in sorted(counts.items()):
        click.echo(f"{count:8,} {name}")
    for kind, detail in violations:
        click.echo(f"{kind}: {detail}")
    click.echo(f"{len(violations):8,} violations, in {time.monotonic() - began:.0f} s")
    if violations:
        sys.exit(f"The journals and the home are kept in {root}.")
    shutil.rmtree(root)


main()
