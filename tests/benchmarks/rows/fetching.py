"""Getting at what a finished job has left: lines of its log, and its result files."""

import itertools
import subprocess
import sys
from functools import partial
from pathlib import Path
from statistics import median

from ..meters import each, time_in_turns
from ..report import at_most, ratio

MB = 1_000_000
LINE = "[{0}/9999] {1} src/module_{2}/file_{3}.c -o build/objects/{4:08x}.o took {5} ms\n"
LAST_LINE = "error: the build FAILED"
VERBS = {"": "Compiling", "coloured ": "\x1b[32mCompiling\x1b[0m", "non-ASCII ": "✓ Compiled"}
SEARCHES = [
    ("", "error"),
    ("", "error|FAILED"),
    ("", "FAILED"),
    ("coloured ", "error"),
    ("non-ASCII ", "error"),
]


def search(bench):
    """`search` and `grep -E` in turn, over a cached build log in which only the last line matches.
    Only sva removes escapes and control characters first. Medians."""
    sva, megabytes = bench.sva(), bench.scale(100, quick=2)
    jobs = {}
    for kind, verb in VERBS.items():
        lines = (LINE.format(n, verb, n % 97, n % 1013, n**3, n % 777) for n in range(20_000))
        (block := bench.folder / "block").write_bytes("".join(lines).encode()[: MB - 1] + b"\n")
        jobs[kind] = sva.run(f"for _ in {{1..{megabytes}}}; do cat {block}; done; echo {LAST_LINE}")

    def ours(job, pattern):
        assert sva.client.search(job.id, pattern).lines == [LAST_LINE]

    def grep(job, pattern):
        found = subprocess.check_output(["grep", "-aE", pattern, Path(job.dir, "output")])
        assert found.decode() == f"{LAST_LINE}\n"

    for kind, pattern in SEARCHES:
        calls = {call: partial(call, jobs[kind], pattern) for call in (ours, grep)}
        times = each(median, time_in_turns(calls, bench.scale(5, quick=1)))
        shown = pattern.replace("|", r"\|")
        measure = f"`search` for `{shown}` in a {megabytes} MB {kind}log, to GNU grep"
        yield ratio(measure, times[ours], times[grep], at_most(5))


def download(bench):
    """Whole `sva download` processes in turn, each into a new folder. The files are small.
    Medians."""
    sva, few = bench.sva(), bench.scale(100, quick=5)
    program = Path(sys.executable).with_name("sva")
    folders = (bench.folder / f"copies{number}" for number in itertools.count())

    def fetch(job):
        argv = [program, "download", "--to", next(folders), job.id]
        copies = subprocess.check_output(argv, env=sva.environment).splitlines()
        assert len(copies) == len(job.artifacts)

    make = 'for n in {{1..{}}}; do echo $n > "$SVA_ARTIFACTS/$n"; done'
    calls = {count: partial(fetch, sva.run(make.format(count))) for count in (10 * few, few)}
    times = each(median, time_in_turns(calls, bench.scale(3, quick=1)))
    measure = f"`sva download` of {10 * few:,} files, to {few}"
    yield ratio(measure, times[10 * few], times[few], at_most(12))
