"""How often the first `shell` result of a long, failing command shows the cause.

python -m tests.benchmarks.causes [tuning] [held-out] [--misses]
"""

import argparse
import asyncio
import html
import itertools
import os
import re
import statistics
import subprocess
import tempfile
from pathlib import Path

from supervisord_agent_client import AsyncClient
from supervisord_agent_client.text import clean
from supervisord_agent_client.tools import AgentTools

from ..bench import Bench
from . import held_out, tuning
from .project import PLACES

LIMIT = 20_000
GROUPS = {"tuning": tuning.TOOLS, "held-out": held_out.TOOLS}
VIEWS = ("sva", "notification", "tail only", "head and tail")
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "sva-benchmarks/causes")


def install_npm_tools():
    programs = CACHE / "node_modules/.bin"
    if not all((programs / name).exists() for name in ("tsc", "vitest")):
        CACHE.mkdir(parents=True, exist_ok=True)
        install = ["npm", "install", "--silent", "--no-package-lock", "--prefix", CACHE]
        subprocess.run([*install, "typescript@5", "vitest@3"], check=True)
    os.environ["PATH"] += f"{os.pathsep}{programs}"


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)


async def views_of(client, folder, build):
    """What each way of cutting shows of the build's log, and that log."""
    tools = AgentTools(client, shell_wait=600, max_wait=600)
    result = await tools.call("shell", {"command": build.command, "cwd": str(folder)})
    assert result.job, result.text
    log = clean((await client.read(result.job.id, limit=4 << 20)).data)
    is_fair = result.job.state == "failed" and len(log) > LIMIT and shows(log, build)
    assert is_fair, f"`{build.command}` did not fail as planned. Is it installed?\n{log[-2000:]}"
    notification = await AgentTools(client).notification(result.job)
    both_ends = log[: LIMIT // 2] + log[-LIMIT // 2 :]
    return dict(zip(VIEWS, (result.text, notification, log[-LIMIT:], both_ends), strict=True)), log


def shows(text, build):
    return all(re.search(pattern, html.unescape(text)) for pattern in build.cause)


def print_row(name, runs):
    cells = [name, f"{statistics.median(size for size, _ in runs):,.0f}"]
    for view in VIEWS:
        hits, sizes = zip(*(outcomes[view] for _, outcomes in runs), strict=True)
        cells.append(f"{sum(hits)}/{len(hits)}, {statistics.mean(sizes):,.0f}")
    print(f"| {' | '.join(cells)} |", flush=True)


async def measure(client, root, group, print_misses):
    everything = []
    for name, project in GROUPS[group].items():
        runs = []
        for place, kind in itertools.product(PLACES, range(2)):
            build = project(PLACES[place], kind)
            write(folder := root / f"{project.__name__}-{place}-{kind}", build.files)
            views, log = await views_of(client, folder, build)
            outcomes = {view: (shows(text, build), len(text)) for view, text in views.items()}
            runs.append((len(log), outcomes))
            for view in VIEWS[:2] if print_misses else ():
                if not outcomes[view][0]:
                    print(f"{view} missed {build.cause} in {folder.name}:\n{views[view]}\n")
        print_row(name, runs)
        everything += runs
    print_row(f"**{group}**", everything)
    return everything


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="tuning | held-out")
    parser.add_argument("--misses", action="store_true", help="print results that lack the cause")
    options = parser.parse_args()
    if unknown := set(options.groups) - set(GROUPS):
        parser.error(f"there is no group {unknown.pop()!r}")
    install_npm_tools()
    print("Each cell: logs whose cause is shown, and the mean size in characters.\n")
    print(f"| tool | median log | {' | '.join(VIEWS)} |\n{'| --- ' * (2 + len(VIEWS))}|")
    with tempfile.TemporaryDirectory() as root, Bench(Path(root, "bench"), quick=False) as bench:
        async with AsyncClient(home=bench.sva().home.path, host=False, autostart=False) as client:
            runs = []
            for group in options.groups or GROUPS:
                runs += await measure(client, bench.folder, group, options.misses)
    print(f"\nThe largest result had {max(each['sva'][1] for _, each in runs):,} characters.")


if __name__ == "__main__":
    asyncio.run(main())
