"""Finding one job from what a person types, and selecting several."""

import json
import os
import shlex
from pathlib import Path

import pytest

from supervisord_agent_client import Invalid, NotFound
from tests.harness import SVA, alive


def ids_in(result):
    return [json.loads(line)["id"] for line in result.stdout.splitlines()]


def test_the_start_of_an_id_and_another_owners_name_find_a_job_if_only_one_fits(box, sva):
    ann, bob = sva.for_owner("ann"), sva.for_owner("bob")
    ann.run("true", name="repl")
    repl = ann.start("head -n 1", name="repl", stdin=True)
    assert sva.find(repl.id[:-1]).id == sva.find("repl").id == repl.id
    sent = box.cli("send", "repl", "hello")
    assert sent.stderr == f"sva: repl is job {repl.id} of owner 'ann'.\n"
    assert box.cli("wait", repl.id[:-1]).stdout == "hello\n"
    assert box.json("run", "--after", repl.id[:-1], "true")["after"] == [repl.id]

    other = bob.run("true", name="repl")
    with pytest.raises(Invalid, match=f"{repl.id} .*'ann'.*{other.id} .*'bob'"):
        sva.find("repl")
    for text in ("j", "j%%%", "j***", "rep", repl.id + "0"):
        with pytest.raises(NotFound):
            sva.find(text)
    with pytest.raises(NotFound):  # Programs get no guesses.
        sva.get(repl.id[:-1])
    own = sva.run("true", name="repl")
    assert sva.find("repl").id == own.id


def test_cancel_selects_only_the_callers_jobs_and_starts_none_of_the_queued(box):
    sva = box.serve(queues={"one": {"slots": 1}})
    theirs = sva.for_owner("ann").start("exec sleep 99", labels={"a": "1"})
    sva.run("true")
    leaving = sva.run("sleep 99 &")
    running = sva.start("exec sleep 99", queue="one", labels={"a": "1"})
    queued = [sva.start("touch started", queue="one") for _ in range(3)]
    queued.append(sva.start("touch started", after=[queued[0].id]))

    assert "--all" in box.json("cancel")["error"]["message"]
    assert "no queue 'two'" in box.json("cancel", "--queue", "two")["error"]["message"]
    assert "no queue 'two'" in box.cli("list", "--all", "--queue", "two").stderr
    one = box.cli("stop", "--json", running.id, queued[2].id, "--state", "queued")
    assert ids_in(one) == [queued.pop(2).id]
    everything = box.cli("cancel", "--json", "--all")
    assert ids_in(everything) == [job.id for job in (leaving, running, *queued)]
    assert {sva.get(job.id).state for job in (running, *queued)} == {"cancelled"}
    assert not alive(leaving.leftover_pids[0])
    assert not Path("started").exists()
    assert "--all-owners" in box.cli("kill", "--label", "a=1").stderr
    assert ids_in(box.cli("cancel", "--json", "--label", "a=1", "--all-owners")) == [theirs.id]


def test_a_batch_is_awaited_and_its_failures_are_restarted_once(box, sva, gate):
    batch = {"batch": "7"}
    sva.start("exec sleep 99", service=True, name="web", labels=batch)
    sva.run("false")  # Old news: it is not in the inbox.
    flaky = sva.wait(sva.start("test -e fixed", name="flaky", labels=batch).id)
    slow = sva.start(f"{gate}", labels=batch)
    early = box.cli("wait", "--all", "--wait", "0", "--json")
    assert (early.returncode, ids_in(early)) == (75, [flaky.id, slow.id])
    waiting = box.popen("wait", "--all")
    assert waiting.stdout.readline().startswith(f"job {flaky.id} (flaky) failed, exit code 1")
    gate.open()
    assert waiting.stdout.readline().startswith(f"job {slow.id} succeeded")
    assert (waiting.wait(30), sva.inbox()) == (1, [])
    assert box.cli("wait", "--label", "batch=7").returncode == 1
    assert box.json("wait", "--label", "batch=8")["error"]["code"] == "not_found"

    Path("fixed").touch()
    again = ["restart", "--state", "failed", "--label", "batch=7"]
    assert sva.get(box.cli(*again).stdout.strip()).previous_id == flaky.id
    assert box.cli(*again).stdout == ""
    # From inside a job of the batch, which must not wait for itself.
    inside = sva.run(shlex.join([*SVA, "wait", "--label", "batch=7"]), wait=30, labels=batch)
    assert (inside.exit_code, inside.tail.count("succeeded")) == (0, 2)


def test_one_refused_restart_does_not_stop_the_others(box, sva):
    os.mkdir("gone")
    homeless, fine = sva.run("false", cwd="gone"), sva.run("false")
    os.rmdir("gone")
    result = box.cli("restart", "--json", homeless.id, fine.id)
    refusal, new = map(json.loads, result.stdout.splitlines())
    assert (refusal["error"]["job_id"], new["previous_id"]) == (homeless.id, fine.id)
    assert result.returncode == 125


def test_a_service_is_replaced_by_a_newer_one_of_its_name_and_a_task_is_not(sva):
    tasks = [sva.run("false", name="shard") for _ in range(2)]
    services = [sva.run("false", name="web", service=True) for _ in range(2)]
    current = sva.list(name=["shard", "web"], without_replaced=True)
    assert [job.id for job in current] == [services[1].id, tasks[1].id, tasks[0].id]
    assert [job.id for job in sva.list(queue="default")] == [tasks[1].id, tasks[0].id]
    assert sva.list(ids=[]) == []
