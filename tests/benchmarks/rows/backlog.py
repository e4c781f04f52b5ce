"""Whether work that waits, or results that nobody has read, slow anything down."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median

from supervisord_agent_client import AsyncClient
from supervisord_agent_client.tools import AgentTools

from ..copies import copy_jobs
from ..meters import each, time_in_turns
from ..report import at_most, ratio

FEW = 100
REAL_JOBS = 10


def backlog(bench):
    """Four daemons in turn. The backlog is submitted through the client. The timed jobs are
    `unique`, as those of the agent tools are. Medians."""
    jobs, schedules = bench.scale(10_000, quick=20), bench.scale(1000, quick=5)
    fillers = {
        f"{jobs:,} delayed jobs": (jobs, lambda sva, _: sva.start(":", delay="1d")),
        f"{jobs:,} jobs in a paused queue": (jobs, lambda sva, _: sva.start(":", queue="held")),
        f"{schedules:,} schedules and a delayed job": (schedules, _add_schedule),
        "nothing": (0, _add_schedule),
    }
    calls = {}
    for number, (what, (count, add)) in enumerate(fillers.items()):
        sva = bench.sva(str(number), max_queued=2 * jobs)
        sva.client.set_queue("held", slots=1)
        sva.client.pause_queue("held")
        with ThreadPoolExecutor(32) as threads:  # So that they share commits.
            list(threads.map(partial(add, sva.client), range(count)))
        calls[what] = partial(sva.client.run, "true", unique=True)
    times = each(median, time_in_turns(calls, bench.scale(20, quick=1)))
    empty = times.pop("nothing")
    for what, taken in times.items():
        yield ratio(f'`run("true")` beside {what}, to an empty daemon', taken, empty, at_most(1.2))


def _add_schedule(client, number):
    client.add_schedule(f"yearly-{number}", "0 0 29 2 *", "true")
    if number == 0:  # With a queued job, the end of each other job wakes the dispatcher.
        client.start(":", delay="1d")


def unread(bench):
    """Two homes in turn, whose unread results are copies of ten real ones. Each call is a `shell`
    call that runs `true` and carries notifications, which are never acknowledged. Medians."""
    many = bench.scale(10_000, quick=200)
    runner = bench.enter_context(asyncio.Runner())
    calls = {}
    for size in (FEW, many):
        sva = bench.sva(str(size))
        jobs = [sva.client.wait(sva.client.start(f"echo {n}").id) for n in range(REAL_JOBS)]
        sva.close()
        copy_jobs(sva.home, jobs, size // REAL_JOBS - 1)
        sva.resume()
        assert sva.client.peek_inbox().total == size
        client = AsyncClient(home=sva.home.path, autostart=False)
        bench.callback(lambda client=client: runner.run(client.close()))
        calls[size] = partial(lambda tools: runner.run(_call(tools)), AgentTools(client))
    times = each(median, time_in_turns(calls, bench.scale(10, quick=1)))
    measure = f"a tool call with {many:,} unread results, to {FEW}"
    yield ratio(measure, times[many], times[FEW], at_most(2))


async def _call(tools):
    result = await tools.call("shell", {"command": "true"})
    assert result.structured["notifications"]
    await tools.acknowledge([result.job.id])
    tools.tell_again()
