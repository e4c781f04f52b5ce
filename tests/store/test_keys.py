"""Keys, seals, duplicates, names and owners."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from supervisord_agent_client import DuplicateJob, KeyConflict, KeySealed, NotFound
from tests.harness import printed

WITNESS = "echo ran >> witness; echo result"


def test_one_key_from_twenty_clients_is_one_process(box, sva):
    clients, together = [box.client() for _ in range(20)], threading.Barrier(20)

    def run(client):
        together.wait()
        return client.run(WITNESS, key="deploy", wait=None)

    with ThreadPoolExecutor(20) as pool:
        jobs = list(pool.map(run, clients))
    assert {(job.id, job.tail) for job in jobs} == {(jobs[0].id, "result\n")}
    box.restart_daemon()
    assert sva.run(WITNESS, key="deploy").id == jobs[0].id
    assert Path("witness").read_text() == "ran\n"


def test_a_key_stands_for_one_command_in_one_directory(store):
    job = store.end(store.start("true", key="k"))
    for other in ({"command": "false"}, {"command": "true", "cwd": "/"}):
        with pytest.raises(KeyConflict, match=job.id) as refusal:
            store.start(key="k", **other)
        assert (refusal.value.code, refusal.value.job_id) == ("key_conflict", job.id)
    assert store.start("false", key="k", owner="someone else").id != job.id


def test_a_key_accepts_another_spelling_of_its_directory(store):
    os.symlink(".", "alias")
    assert store.start(key="k").id == store.start(key="k", cwd="alias").id


def test_a_call_by_name_stays_with_its_job_through_a_restart(box, sva):
    script = "trap 'echo ignored' TERM; echo armed; while :; do sleep 0.1; done"
    old = sva.start(script, name="server")
    printed(old, "armed")
    with ThreadPoolExecutor() as pool:
        cancelling = pool.submit(sva.cancel, "server", grace=3)
        printed(old, "ignored")
        new = sva.start("sleep 99", name="server")
        box.restart_daemon()
        assert cancelling.result().id == old.id
    assert sva.get(new.id).state == "running"


def test_a_key_finds_its_job_after_the_job_removed_its_own_directory(store):
    os.mkdir("gone")
    job = store.end(store.start(cwd="gone", key="k"))
    os.rmdir("gone")
    assert store.start(cwd="gone", key="k").id == job.id


def test_pick_up_finds_and_waits_but_never_starts(sva, gate):
    assert sva.pick_up("k") is None
    assert sva.list() == []
    job = sva.start(f"{gate}; echo late", key="k")
    assert (sva.pick_up("k").id, sva.pick_up("k", seal=True).state) == (job.id, "running")
    gate.open()
    assert sva.pick_up("k", wait=None).tail == "late\n"


def test_a_seal_makes_never_started_final(store):
    assert store.pick_up("k", seal=True) is None
    store.open()
    with pytest.raises(KeySealed):
        store.start(key="k")
    assert (store.pick_up("k"), store.list()) == (None, [])


def test_unique_refuses_the_same_work_while_it_is_unfinished(store):
    first = store.start("make")
    os.symlink(".", "alias")
    for owner, cwd in (("default", "."), ("another", "alias")):
        with pytest.raises(DuplicateJob, match=first.id) as refusal:
            store.start("make", unique=True, cwd=cwd, owner=owner)
        assert refusal.value.job_id == first.id
    assert store.start("echo other", unique=True).state == "running"
    assert store.start("make", unique=True, cwd="/").state == "running"
    store.end(first)
    assert store.start("make", unique=True).state == "running"


def test_a_unique_job_is_no_duplicate_of_itself(store):
    assert store.start(key="k", unique=True).id == store.start(key="k", unique=True).id


def test_a_name_means_its_owners_newest_job(store):
    store.start("echo old", name="build")
    store.end(store.start("echo new", name="build"))
    assert store.get("build").command == "echo new"
    with pytest.raises(NotFound):
        store.get("build", owner="another")


def test_a_new_client_finds_and_cancels_its_owners_jobs(box, sva):
    mine, theirs = sva.for_owner("me").start("sleep 99"), sva.start("sleep 99")
    newcomer = box.client("me")
    assert [newcomer.cancel(job.id).id for job in newcomer.list(state="running")] == [mine.id]
    assert (sva.get(mine.id).state, sva.get(theirs.id).state) == ("cancelled", "running")


def test_list_filters_and_pages_newest_first(sva):
    def ids(**filters):
        return [job.id for job in sva.list(**filters)]

    hostile = {"a.b\"') OR 1 --": "%"}
    a = sva.run("true", labels={"task": "1", **hostile}).id
    b = sva.run("false", labels={"task": "2"}).id
    c = sva.for_owner("another").start("sleep 99").id
    assert (ids(), ids(all_owners=True)) == ([b, a], [c, b, a])
    assert (ids(limit=1), ids(before=b)) == ([b], [a])
    assert (ids(labels={"task": "2"}), ids(labels=hostile)) == ([b], [a])
    assert ids(state=["failed", "running"], all_owners=True) == [c, b]


def test_wait_any_returns_the_first_to_finish(box, sva):
    gates = box.gate("a"), box.gate("b")
    slow, quick = (sva.start(f"{gate}") for gate in gates)
    assert sva.wait_any([slow.id, quick.id], wait=0.05).id == slow.id
    gates[1].open()
    assert sva.wait_any([slow.id, quick.id]).id == quick.id
    gates[0].open()
    sva.wait(slow.id)
    assert sva.wait_any([slow.id, quick.id]).id == quick.id
