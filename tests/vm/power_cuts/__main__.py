"""Power cuts under load: `python -m tests.vm.power_cuts`. docs/reliability.md has its set-up."""

import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

import click

from tests.faults.journal import notes

from .. import image
from . import bare_machine, checker

_TIMEOUT = 900  # For one boot: emulated, on a host that may be busy.
_BOOT_TIMEOUT = 120  # Until the guest's first note, which comes before it starts sva.
_MOST_REQUESTS = 200  # In one boot.
_FOLDERS = ("canaries", "clients", "requests", "subscribers", "tasks", "witnesses")
_SAFEGUARDS = {
    "sync": ("supervisord_agent/store/database.py", "synchronous = FULL", "synchronous = OFF"),
    "boot-check": ("supervisord_agent/rules/recovery.py", " and started_this_boot:", ":"),
}


def _wait(qemu, record, condition, seconds=_TIMEOUT):
    deadline = time.monotonic() + seconds
    while qemu.poll() is None and time.monotonic() < deadline and not condition():
        time.sleep(0.1)
    if not condition():
        trouble = "is stuck" if qemu.poll() is None else "stopped"
        raise click.ClickException(f"The guest {trouble}. See {record}/log, and console.log.")


@contextmanager
def _booted(base, scratch, boot, *arguments):
    """On a busy host, the emulated machine can hang before it has run any of the test."""
    record = scratch / "record"

    def is_up():
        return len(notes(record / "boots")) > boot

    for _ in range(3):
        with bare_machine.boot(base, scratch, boot, *arguments) as qemu:
            with suppress(click.ClickException):
                _wait(qemu, record, is_up, _BOOT_TIMEOUT)
            if is_up():
                yield qemu
                return
        click.echo("The guest did not boot.")
    raise click.ClickException(f"See {record}/log, and console.log.")


def _wait_for_a_random_moment(qemu, record, requests, rng):
    """Progress sets the moment, and not the clock, so that a slow host tests as much."""
    enough = 2 * rng.randint(1, _MOST_REQUESTS)  # A note when each is sent, and at its reply.
    _wait(qemu, record, lambda: len(notes(requests)) >= enough)
    time.sleep(rng.uniform(0, 0.5))


def _run(scratch, cuts, seed, edit):
    """Returns how many requests were in flight at each cut."""
    base, record, rng = image.base(), scratch / "record", random.Random(seed)
    subprocess.run(["cp", "--sparse=always", base / "root.img", scratch], check=True)
    image.payload(scratch, edit)
    for folder in _FOLDERS:
        (record / folder).mkdir(parents=True)
    in_flight = []
    for boot in range(cuts):
        began, requests = time.monotonic(), record / f"requests/{boot}"
        with _booted(base, scratch, boot, seed, cuts) as qemu:
            _wait_for_a_random_moment(qemu, record, requests, rng)
        in_flight.append(sum(each["change"] for each in notes(requests)))
        took = time.monotonic() - began
        click.echo(f"Cut {boot + 1} after {took:.0f} s, with {in_flight[-1]} requests in flight")
    with _booted(base, scratch, cuts, seed, cuts) as qemu:
        _wait(qemu, record, (record / "finished").exists)
    return in_flight


@click.command(context_settings={"show_default": True})
@click.option("--cuts", default=20, type=click.IntRange(1))
@click.option("--seed", default=1, help="Fixes the orders, and how many requests precede each cut.")
@click.option(
    "--without",
    type=click.Choice(list(_SAFEGUARDS)),
    help="Take this safeguard out of the guest's sva, to see the check fail.",
)
def main(cuts, seed, without):
    """Cut a busy machine's power this many times, and exit 1 if any promise was broken."""
    scratch, began = Path(tempfile.mkdtemp(prefix="sva-power-cuts-")), time.monotonic()
    click.echo(f"Seed {seed}, in {scratch}")
    in_flight = _run(scratch, cuts, seed, _SAFEGUARDS.get(without))
    record = checker.read(scratch / "record")
    violations = checker.check(record)
    for kind, detail in violations:
        click.echo(f"{kind}: {detail}")
    counts = checker.count(record) | {
        "requests in flight at cuts": sum(in_flight),
        "cuts with a request in flight": sum(map(bool, in_flight)),
        **Counter(f"violations: {kind}" for kind, _ in violations),
    }
    for name, count in counts.items():
        click.echo(f"{count:8,} {name}")
    click.echo(f"{len(violations):8,} violations, in {time.monotonic() - began:.0f} s")
    if violations:
        sys.exit(f"The record and the guest's disk are kept in {scratch}.")
    shutil.rmtree(scratch)


main()
