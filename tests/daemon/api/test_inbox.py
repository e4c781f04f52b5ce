"""A result waits for its owner until it is acknowledged, and no longer."""

import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from supervisord_agent_client import AsyncClient, Invalid, NotFound
from tests.harness import until


def ids(jobs):
    return [job.id for job in jobs]


def test_a_result_is_there_again_after_the_harness_dies_before_its_ack(box, sva):
    job = sva.wait(sva.start("echo saved").id)
    harness = (
        "import os, supervisord_agent_client as c; print(c.Client().inbox()[0].id, flush=True)"
    )
    died = subprocess.run([sys.executable, "-c", f"{harness}; os.abort()"], capture_output=True)
    assert died.stdout.decode().strip() == job.id
    box.restart_daemon()
    assert [(each.id, each.tail) for each in sva.inbox()] == [(job.id, "saved\n")]


def test_nothing_is_owed_for_a_job_that_ended_inside_run_or_was_acknowledged(box, sva, gate):
    with ThreadPoolExecutor() as pool:
        first_notification = pool.submit(box.client().inbox, wait=None)
        for _ in range(20):
            assert sva.run("true").done
        promoted = sva.run(f"{gate}", wait=0.05)
        gate.open()
        assert ids(first_notification.result()) == [promoted.id]
    sva.ack([promoted.id])
    sva.ack([promoted.id])
    assert sva.run("true").done
    box.restart_daemon()
    assert sva.inbox() == []


def test_a_program_that_exits_straight_after_run_owes_nothing(box, sva):
    program = "import supervisord_agent_client as c; c.Client().run('true')"
    subprocess.run([sys.executable, "-W", "error", "-c", program], check=True)
    box.restart_daemon()
    assert (len(sva.list()), sva.inbox()) == (1, [])


def test_a_run_whose_caller_was_killed_still_notifies(sva, gate):
    program = f"import supervisord_agent_client as c; c.Client().run('{gate}', wait=None)"
    with subprocess.Popen([sys.executable, "-c", program]) as caller:
        (job,) = until(sva.list)
        caller.kill()
    gate.open()
    sva.wait(job.id)
    assert ids(sva.inbox()) == [job.id]


async def test_a_run_that_was_cancelled_still_notifies(sva, gate):
    async with AsyncClient(autostart=False) as client:
        run = asyncio.create_task(client.run(f"{gate}", key="k", wait=None))
        await asyncio.to_thread(until, lambda: sva.pick_up("k"))
        run.cancel()
        await asyncio.wait([run])
        # Requests are handled in order, so after this reply the daemon has seen the cancellation.
        await client.status()
        gate.open()
        job = await client.pick_up("k", wait=None)
        assert ids(await client.inbox()) == [job.id]


def test_a_result_that_an_attendant_never_acknowledges_shows_after_all(sva):
    job = sva.start("true", attend=True)
    assert ids(sva.inbox(wait=None)) == [job.id]


def test_only_the_run_that_started_a_job_takes_its_result(sva):
    job = sva.start("true", key="k")
    assert sva.run("true", key="k").done
    assert ids(sva.inbox()) == [job.id]


def test_each_owner_has_its_own_inbox_in_finishing_order(box, sva):
    alice, bob, gate = sva.for_owner("alice"), sva.for_owner("bob"), box.gate()
    slow = alice.start(f"{gate}")
    quick, bobs = alice.wait(alice.start("true").id), bob.wait(bob.start("true").id)
    gate.open()
    alice.wait(slow.id)
    assert (ids(alice.inbox()), ids(bob.inbox())) == ([quick.id, slow.id], [bobs.id])


def test_a_long_inbox_comes_whole(sva):
    jobs = [sva.wait(sva.start("true").id) for _ in range(205)]
    assert ids(sva.inbox()) == ids(jobs)


def test_a_refused_ack_changes_nothing(sva):
    done, running = sva.wait(sva.start("true").id), sva.start("sleep 99")
    with pytest.raises(NotFound):
        sva.ack([done.id, "nonsense"])
    with pytest.raises(Invalid, match="still running"):
        sva.ack([done.id, running.id])
    with pytest.raises(Invalid, match="belongs to owner 'default'"):
        sva.for_owner("another").ack([done.id])
    assert ids(sva.inbox()) == [done.id]


def test_a_peek_gives_the_first_results_and_counts_them_all(sva):
    a, b, c, d = (sva.wait(sva.start(f"echo {n}").id).id for n in range(4))
    read = sva.run("true").id
    theirs = sva.for_owner("other").wait(sva.for_owner("other").start("true").id).id

    def peek(*arguments, **options):
        head = sva.peek_inbox(*arguments, **options)
        return [job.id for job in head.jobs], head.total

    assert sva.peek_inbox().jobs[0].tail == "0\n"
    assert peek(0) == ([], 4)
    assert peek(2, but=[a, read, theirs, "unknown"]) == ([b, c], 3)
    assert peek(9, first=c) == ([c, a, b, d], 4)
    assert peek(first=theirs) == peek(first=read) == ([a], 4)
