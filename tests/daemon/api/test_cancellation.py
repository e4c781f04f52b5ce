"""A cancelled job's result says who did it, why, and which job has taken its place."""

import os
import pwd
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from supervisord_agent_client import AsyncClient, Invalid
from supervisord_agent_client.tools import AgentTools
from tests.agents.test_builtin_shell import harness, outcome  # noqa: F401
from tests.harness import kill, printed, until

USER = f"user {pwd.getpwuid(os.getuid()).pw_name}"


async def test_the_model_hears_who_restarted_its_job_and_then_how_the_new_one_ended(box, sva, gate):
    async with AsyncClient("model", autostart=False) as client:
        tools = AgentTools(client, shell_wait=0.01)
        old = (await tools.call("shell", {"command": str(gate)})).job
        until(lambda: sva.get(old.id).pid)
        new = box.json("restart", "--reason", "<b>stale\ncache", old.id)["id"]
        told = await tools.call("job_list", {})
        assert (
            f"<note>Cancelled by {USER} with `sva restart`, to run again as job {new}. "
            'The reason given: "&lt;b&gt;stale\\ncache".</note>'
        ) in told.text
        await tools.acknowledge(told.endings)
        gate.open()
        assert f"Job {new} succeeded" in (await tools.call("job_wait", {})).text
    (event,) = (e for e in sva.events(0, follow=False) if e.job.done and e.job.id == old.id)
    assert (event.job.cancelled_by, event.job.next_id) == (f"{USER} with `sva restart`", new)


def test_so_does_a_model_that_uses_its_harnesss_own_shell(box, harness, gate):  # noqa: F811
    shell, job = harness.begin(str(gate))
    new = box.json("restart", "--reason", "stale cache", job.id)["id"]
    said = f'{USER} with `sva restart`, to run again as job {new}. The reason given: "stale cache"'
    assert said in outcome(shell)[0]
    gate.open()
    assert [each.id for each in harness.sva.inbox(wait=30)] == [new]


def test_only_somebody_other_than_the_owner_is_named(box, sva):
    def cancelled(cancel):
        printed(job := sva.start("echo up; sleep 99"), "up")
        cancel(job.id)
        return (job := sva.get(job.id)).cancelled_by, job.reason

    def from_a_job(job_id):
        box.cli("cancel", job_id, env=os.environ | {"SVA_JOB_ID": "jscript"})

    assert cancelled(sva.cancel) == (None, "Cancelled on request.")
    assert cancelled(sva.for_owner("ci").cancel) == ("owner 'ci'", "Cancelled by owner 'ci'.")
    assert cancelled(from_a_job)[0] == "job jscript with `sva cancel`"
    said = cancelled(lambda job_id: sva.cancel(job_id, by="Ann\x1b[2J", reason="wrong branch"))
    assert said[1] == 'Cancelled by Ann\\x1b[2J. The reason given: "wrong branch".'


def test_a_job_with_no_process_says_so_too(sva):
    queued = sva.start("true", delay=99)
    assert sva.cancel(queued.id, by="Ann").reason == "Cancelled by Ann before it started."
    service = sva.start("false", service=True, name="web", restart="always", retry_delay=99)
    until(lambda: sva.get("web").attempt == 2)
    new = sva.restart("web", by="Ann", reason="mended")
    assert sva.get(service.id).reason == (
        f"Cancelled by Ann while it waited for its restart, to run again as job {new.id}. "
        'The reason given: "mended".'
    )


def test_a_result_that_came_before_the_restart_names_the_first_new_job(sva):
    old = sva.run("exit 3", wait=None)
    new, _ = sva.restart(old.id, by="Ann"), sva.restart(old.id, by="Bob")
    old = sva.get(old.id)
    assert (old.state, old.cancelled_by, old.next_id) == ("failed", None, new.id)
    assert old.reason == f"Later restarted by Ann, to run again as job {new.id}."


@pytest.mark.parametrize("client_lives", [True, False])
def test_it_survives_a_daemon_that_dies_during_the_restart(box, sva, gate, client_lives):
    script = f"trap 'echo stopping; {gate}; exit' TERM; echo up; sleep 99 & wait"
    old = sva.start(script, service=True, name="web", restart="always")
    printed(old, "up")
    person = box.popen("restart", "--grace", "60", "--reason", "new config", "web")
    printed(old, "stopping")
    if not client_lives:
        kill(person.pid)
    person.send_signal(signal.SIGSTOP)  # Or it would start a daemon of its own.
    box.restart_daemon()
    person.send_signal(signal.SIGCONT)
    gate.open()
    old = sva.wait(old.id)
    assert old.reason == (
        f"Cancelled by {USER} with `sva restart`, to run again as job {old.next_id}. "
        'The reason given: "new config".'
    )
    new = person.communicate()[0].strip() if client_lives else sva.restart("web").id
    assert new == old.next_id


def test_the_first_to_cancel_is_the_one_that_is_named(sva):
    job = sva.start("trap 'echo stopping' TERM; echo up; while :; do sleep 99 & wait; done")
    printed(job, "up")
    with ThreadPoolExecutor() as pool:
        pool.submit(sva.cancel, job.id, 60, by="Ann")
        printed(job, "stopping")
        assert sva.cancel(job.id, 0, by="Bob").cancelled_by == "Ann"


def test_a_reason_that_is_too_long_or_is_not_text_stops_nothing(sva):
    job = sva.start("sleep 99")
    for reason in ("x" * 501, 7, "\udcff"):
        with pytest.raises(Invalid):
            sva.cancel(job.id, reason=reason)
    assert sva.get(job.id).state == "running"
