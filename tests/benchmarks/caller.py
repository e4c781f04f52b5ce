"""A client of whichever build is on `PYTHONPATH`. Each line of input asks for one turn.

The line is a number of threads and of seconds. The answer is the time of each `run("true")`.
"""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import supervisord_agent_client


def repeat(sva, seconds):
    deadline, times = time.perf_counter() + seconds, []
    while (began := time.perf_counter()) < deadline:
        assert sva.run("true", wait=None).ok
        times.append((time.perf_counter() - began) * 1000)
    return times


with supervisord_agent_client.Client(autostart=False) as sva, ThreadPoolExecutor(64) as pool:
    print(json.dumps(supervisord_agent_client.__file__), flush=True)
    for threads, seconds in map(json.loads, sys.stdin):
        runs = [pool.submit(repeat, sva, seconds) for _ in range(threads)]
        print(json.dumps([each for run in runs for each in run.result()]), flush=True)
