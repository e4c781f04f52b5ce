"""How much of a failure's cause a model is shown, in a folder of labelled logs.

Beside the logs, `causes.json` gives each log's file name and the lines of its cause.
"""

import argparse
import asyncio
import html
import json
import re
import shlex
import statistics
import tempfile
from collections import defaultdict
from pathlib import Path

from supervisord_agent_client import AsyncClient
from supervisord_agent_client.protocol.conversation import OUTPUT_LIMIT, SUMMARY_LIMIT
from supervisord_agent_client.text import clean
from supervisord_agent_client.tools import AgentTools

from ..bench import Bench

# Labels may have lost their escape characters, and with them whatever looked like a colour.
COLOURS_AND_SPACE = re.compile(r"\x1b?\[[0-9;?]*[mhlABCDGHJK]|[\s\x1b]")


async def views_of(client, log):
    command = f"cat {shlex.quote(str(log))}; exit 1"
    result = await AgentTools(client, shell_wait=600).call("shell", {"command": command})
    assert result.job, result.text
    # A job of its own, because a notification has less of output that was read.
    other = client.for_owner("notified")
    notification = await AgentTools(other).notification(await other.run(command, wait=None))
    summary = re.search("<summary>(.*)</summary>", notification, re.DOTALL)[1]
    cleaned = clean(log.read_bytes())
    return {
        "sva's result": result.text,
        f"the last {OUTPUT_LIMIT:,} characters": cleaned[-OUTPUT_LIMIT:],
        "sva's notification": html.unescape(summary),
        f"the last {SUMMARY_LIMIT:,} characters": cleaned[-SUMMARY_LIMIT:],
    }


def lines_shown(cause, text):
    text = COLOURS_AND_SPACE.sub("", text)
    return [COLOURS_AND_SPACE.sub("", line) in text for line in cause]


def print_table(outcomes):
    print("| shown | some of the cause | all of it | median size | mean size | largest |")
    print(f"{'| --- ' * 6}|")
    for view, runs in outcomes.items():
        shown, sizes = zip(*runs, strict=True)
        shares = [f"{statistics.mean(map(test, shown)):.1%}" for test in (any, all)]
        figures = [f"{each(sizes):,.0f}" for each in (statistics.median, statistics.mean, max)]
        print(f"| {' | '.join([view, *shares, *figures])} |")


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--misses", action="store_true", help="name logs whose cause is not whole")
    options = parser.parse_args()
    if not (labels := options.folder / "causes.json").is_file():
        parser.error(f"there is no {labels}. docs/performance.md describes it.")
    outcomes = defaultdict(list)
    with tempfile.TemporaryDirectory() as root, Bench(Path(root, "bench"), quick=False) as bench:
        async with AsyncClient(home=bench.sva().home.path, host=False, autostart=False) as client:
            for name, cause in json.loads(labels.read_text()).items():
                log = (options.folder / name).resolve(strict=True)
                for view, text in (await views_of(client, log)).items():
                    outcomes[view].append((lines_shown(cause, text), len(text)))
                if options.misses and not all(shown := outcomes["sva's result"][-1][0]):
                    print(f"{name}: {sum(shown)} of {len(shown)} lines")
    print_table(outcomes)


if __name__ == "__main__":
    asyncio.run(main())
