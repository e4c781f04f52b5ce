"""A job that is stuck says so early, and says where."""

import asyncio
import os
import re
import sys
import time

import pytest

from tests.client.tools.conftest import Agent, write
from tests.client.tools.test_remarks import SERVER
from tests.harness import named, printed, until


def fell_silent(job, seconds_ago):
    os.utime(f"{job.dir}/output", (moment := time.time() - seconds_ago, moment))


async def start(hasty, command, **arguments):
    job = (await hasty("shell", command=command, **arguments)).job
    printed(job, "up")
    return job


@pytest.mark.parametrize(
    ("program", "cpu"), [("time.sleep(999)", "0"), ("[0 for _ in iter(int, 1) if 0]", r"[1-9]\d*")]
)
async def test_a_wait_ends_when_a_job_falls_silent(hasty, program, cpu):
    script = f"import time; print('up'); {program}"
    job = await start(hasty, f'{sys.executable} -c "{script}" | tee log')
    fell_silent(job, 19)
    result = await Agent(hasty.client, max_wait=600)("job_wait")
    assert re.search(rf"RUNNING.* Silent for \d+ s, at {cpu}% CPU, in `python\S* -c", result.text)
    assert "job_cancel interrupts it" in result.text


async def test_each_report_makes_the_next_wait_longer(hasty, gate):
    job, patient = await start(hasty, f"echo up; {gate}"), Agent(hasty.client, max_wait=600)
    fell_silent(job, 100)
    assert re.search(r"Silent for 1\d\d s, at 0% CPU, in `flock", (await patient("job_wait")).text)
    fell_silent(job, 200)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(Agent(hasty.client)("job_wait"), 0.7)
    fell_silent(job, 600)
    again = await patient("job_wait")
    assert ("Silent for 10 min" in again.text, "If it hangs" in again.text) == (True, False)


async def test_a_quiet_test_is_not_said_to_be_endless(hasty, gate):
    fell_silent(await start(hasty, f"echo up; {gate}"), 14)
    text = (await Agent(hasty.client)("job_wait", wait=0)).text
    assert "Silent for 1" in text
    assert not re.search("n(ot|ever) end", text)


async def test_a_long_silence_wakes_the_model_once_but_a_servers_does_not(hasty, gate):
    quiet = [await start(hasty, SERVER), await start(hasty, f"{SERVER} 2", service=True, name="a")]
    stuck = await start(hasty, f"echo up; {gate}")
    until(lambda: named("flock"))
    for job in *quiet, stuck:
        fell_silent(job, 61)
    hook = Agent(hasty.client).tools
    assert await hook.wait_for_news()
    ((job, text),) = await hook.take_notifications()
    assert job.id == stuck.id
    assert re.search("(?s)<status>running.*<note>Silent for 6.*flock.*job_cancel", text)
    await hook.acknowledge([])
    fell_silent(stuck, 3600)
    assert await hook.take_news() == await Agent(hasty.client).tools.take_news() == []


@pytest.mark.slow
@pytest.mark.parametrize("stop", [{}, {"keys": ["ctrl-c"]}])
async def test_stopping_a_hung_suite_gets_its_report_out(hasty, agent, stop):
    write("pytest.ini", "")
    hangs = "def test_b():\n    open('hung', 'w'); time.sleep(999)\n"
    write("test_it.py", f"import time\ndef test_a(): assert 1 == 2\n{hangs}")
    await hasty("shell", command=f"{sys.executable} -m pytest -q 2>&1 | tail -20", name="suite")
    until(lambda: os.path.exists("hung"))
    text = (await agent("job_send" if stop else "job_cancel", job_id="suite", **stop)).text
    assert re.search(r"(?s)assert 1 == 2.*test_it.py:4: KeyboardInterrupt", text)


async def test_shell_can_wait_for_a_slow_result_but_not_through_a_silence(hasty, sva):
    slow = await hasty("shell", command="sleep 0.5; echo done", wait=40, timeout=99)
    assert (slow.job.tail, slow.job.timeout, await hasty.client.inbox()) == ("done\n", 99, [])
    assert not (await hasty("shell", command="flock . flock . :", wait=0.2)).job.done
    hangs = "echo up; flock . flock . : 2"
    patient = asyncio.create_task(
        Agent(hasty.client, shell_wait=2)("shell", command=hangs, wait=40)
    )
    job = await asyncio.to_thread(until, lambda: [it for it in sva.list() if it.output_bytes == 3])
    fell_silent(job[0], 20)
    assert re.search("(?s)Silent for 2.*If it hangs", (await patient).text)


async def test_a_model_that_expects_slow_work_waits_longer_for_a_job_that_computes(hasty):
    job = await start(hasty, "echo up; while :; do :; done")
    fell_silent(job, 25)
    assert "ended the wait" not in (await hasty("job_wait", wait=0.6)).text
    fell_silent(job, 200)
    assert "ended the wait" in (await hasty("job_wait", wait=40)).text
