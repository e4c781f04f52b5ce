"""`make | tail` succeeds whatever `make` does. Lists say so, and a strict `after` stops there."""

import shutil

import pytest

from supervisord_agent_client import FailedStage

MAKE = "sh -c 'exit 2' | tail"
NAMED = "`sh` failed with exit code 2"


def test_lists_and_events_keep_the_failed_stage_when_the_files_are_gone(box, sva):
    sva.run(MAKE, watch_pipelines=True, wait=None)
    assert f"# {NAMED} in a pipeline" in box.cli("list").stdout
    assert f"but {NAMED}" in box.cli("wait", sva.list()[0].id).stderr
    *_, finished = sva.events(0, follow=False)
    sva.clean(retention=0)
    assert sva.list()[0].failed_stages == finished.job.failed_stages == [FailedStage(1, 2, "sh")]


def test_only_a_strict_after_is_skipped_whether_or_not_the_job_had_ended(box, sva, gate):
    def followers():
        return [
            sva.start("true", after="make"),
            sva.start("true", after="make", strict_after=True),
            sva.start("true", after_any="make", strict_after=True),
        ]

    make = sva.start(f"{gate}; {MAKE}", watch_pipelines=True, name="make")
    waiting = followers()
    box.restart_daemon()
    gate.open()
    assert sva.wait(make.id).ok
    for jobs in waiting, followers():
        plain, strict, anyhow = (sva.wait(job.id) for job in jobs)
        assert (plain.state, strict.state, anyhow.state) == ("succeeded", "skipped", "succeeded")
        assert strict.reason == f"It was to run after job {make.id}, in whose pipeline {NAMED}."
    assert NAMED in sva.restart(strict.id).warnings[0]


@pytest.mark.parametrize(
    ("command", "state"),
    [
        ("echo a | grep b | cat", "succeeded"),
        (f"echo a | {shutil.which('grep')} b | cat", "succeeded"),
        ("yes | head -1", "succeeded"),
        ("grep a missing | cat", "skipped"),
    ],
)
def test_no_match_and_sigpipe_are_no_failures(sva, command, state):
    earlier = sva.start(command, watch_pipelines=True)
    assert sva.wait(sva.start("true", after=earlier.id, strict_after=True).id).state == state
