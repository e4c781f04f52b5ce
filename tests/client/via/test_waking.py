"""A box that is paused: what a call reports, and how `wake=` brings the box back."""

import asyncio
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from supervisord_agent_client import AsyncClient, Unavailable
from tests.harness import pause


@pytest.mark.parametrize("how", ["freeze", "put_away"])
def test_many_calls_wake_a_held_box_once_and_each_runs_once(container, via, how):
    sva = container.client(via, wake=container.wake)
    assert sva.run("true", None).ok
    container.wakes = 0  # On a busy machine, a first call is slow enough to count as silence.
    assert sva.idle(hold="1h", wait=None).held_until
    getattr(container, how)()
    with ThreadPoolExecutor() as pool:
        assert all(job.ok for job in pool.map(lambda n: sva.run(f"echo {n} >> ran", None), "123"))
    assert sorted((container.work / "ran").read_text().split()) == ["1", "2", "3"]
    assert container.wakes == 1


@pytest.mark.parametrize("is_paused", [True, False])
def test_a_restarted_runner_ends_the_hold_of_the_one_before(container, is_paused):
    with container.client() as earlier:
        assert earlier.idle(hold="1h").held_until
    if is_paused:
        container.put_away()
    assert container.client(wake=container.wake).run("true", None).ok


def test_a_hold_keeps_a_job_queued_until_the_pause_has_come_and_gone(container):
    sva = container.client(wake=container.wake)
    sva.idle(hold="1h")
    container.wakes = 0
    job = sva.start("true")
    assert (sva.wait(job.id, wait=1).state, container.wakes) == ("queued", 0)
    container.put_away()
    assert (sva.wait(job.id).ok, container.wakes) == (True, 1)


def test_a_wake_that_returns_late_spares_the_hold_for_the_next_pause(container):
    may_return, threads = threading.Event(), []

    def wake():
        threads.append(threading.current_thread())
        container.wake()
        may_return.wait()

    container.put_away()
    sva = container.client(wake=wake)
    held_until = sva.idle(hold="1h").held_until
    may_return.set()
    threads[0].join()
    assert sva.idle().held_until == held_until is not None


async def test_a_coroutine_wakes_the_box_for_a_file_and_is_tried_again_if_it_raises(container):
    async def wake():
        loops.append(asyncio.get_running_loop())
        if len(loops) == 1:
            raise ConnectionError
        container.wake()

    loops = []
    container.put_away()
    async with AsyncClient(via=container.argv, wake=wake) as sva:
        await sva.write_file("made", "text")
    assert loops == [asyncio.get_running_loop()] * 2


def test_a_wake_that_had_no_effect_is_repeated_and_patience_still_ends(container):
    container.put_away()
    wakes = []
    with pytest.raises(Unavailable):
        container.client(wake=lambda: wakes.append(1), patience=14).run("true")
    assert len(wakes) == 2


def test_a_wake_that_keeps_raising_is_the_cause_of_the_error(container):
    container.put_away()
    with pytest.raises(Unavailable, match="ZeroDivisionError") as caught:
        container.client(wake=lambda: 1 / 0, patience=4).run("true")
    assert (caught.value.box, type(caught.value.__cause__)) == ("absent", ZeroDivisionError)


def test_a_stream_of_events_wakes_no_box(container):
    sva = container.client(wake=container.wake, patience=4)
    container.client().status()
    events = sva.events()
    container.wakes = 0
    container.put_away()
    with pytest.raises(Unavailable) as caught:
        next(events)
    assert (caught.value.box, container.wakes) == ("absent", 0)


def fields_of_a_failed_run(sva, command):
    with pytest.raises(Unavailable) as caught:
        sva.run(command, key=command)
    assert caught.value.key == command
    return caught.value.box, caught.value.may_have_arrived


def test_the_error_says_what_became_of_the_box_and_the_request(container, via):
    patient = container.client()
    patient.status()
    sva = container.client(via, patience=5)
    sva.run("true")
    container.freeze()
    assert fields_of_a_failed_run(sva, "touch perhaps") == ("silent", True)
    assert fields_of_a_failed_run(sva, "touch never") == ("silent", False)
    container.put_away()
    container.thaw()
    assert fields_of_a_failed_run(sva, "touch nor this") == ("absent", False)
    container.wake()
    assert [patient.pick_up(key) for key in ("touch never", "touch nor this")] == [None, None]


def test_a_local_daemon_is_absent_or_silent_too_and_can_be_woken(box):
    sva = box.client(patience=2)
    assert fields_of_a_failed_run(sva, "true") == ("absent", False)
    assert box.client(wake=box.start_daemon).run("true", None).ok
    pause(box.daemon.pid)
    assert fields_of_a_failed_run(sva, "true") == ("silent", True)
    assert box.client(wake=lambda: box.daemon.send_signal(signal.SIGCONT)).run("true", None).ok


@pytest.mark.slow
def test_a_hold_that_comes_between_two_quick_calls_is_ended_too(container):
    sva = container.client(wake=container.wake)
    assert sva.run("true", None).ok
    assert container.client().idle(hold="1h", wait=None).held_until
    assert sva.run("true", wait=40).ok


def test_waking_a_box_for_a_file_starts_no_daemon(container):
    container.put_away()
    sva = container.client(wake=container.wake)
    sva.write_file("made", "text")
    assert (sva.read_file("made"), sva.daemon_listens()) == (b"text", False)


def test_a_file_gets_through_while_another_call_finds_no_daemon(container):
    sva = container.client(autostart=False, patience=4)
    with ThreadPoolExecutor() as pool:
        status = pool.submit(sva.status)
        sva.write_file("large", data := bytes(40 << 20))
        assert isinstance(status.exception(), Unavailable)
    assert (container.work / "large").read_bytes() == data


def test_a_client_that_closes_leaves_no_job_under_a_hold(container):
    watcher = container.client()
    assert watcher.idle(hold="1h").held_until
    with container.client(wake=container.wake) as sva:
        job = sva.start("true")
    assert watcher.wait(job.id, wait=20).ok


@pytest.mark.slow
@pytest.mark.parametrize("delay", ["mkdir {once} && sleep 300", "sleep 8"], ids=["dead", "slow"])
def test_a_command_that_stalls_on_its_way_to_the_box_is_tried_again(container, delay):
    script = f'{delay.format(once=container.root / "once")}; exec "$@"'
    assert not container.client(
        ["sh", "-c", script, "-", *container.argv], patience=21, wake=container.wake
    ).daemon_listens()
