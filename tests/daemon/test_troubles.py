"""What the daemon keeps failing to do is shown, until it succeeds."""

from pathlib import Path

from tests.harness import until


def test_a_queued_job_that_cannot_be_started_shows_why(box, sva):
    sva.pause_queue("default")
    job = sva.start("true")
    (obstacle := box.home / "jobs").touch()
    sva.resume_queue("default")
    until(lambda: "cannot start queued jobs" in sva.get(job.id).waiting_for)
    assert "Not a directory" in box.cli("doctor").stdout
    obstacle.unlink()
    assert sva.wait(job.id).ok
    assert sva.status().troubles == []


def test_a_clean_up_that_fails_is_shown_and_tried_again(box):
    sva = box.serve(retention="1s")
    job = sva.run("true", wait=None)
    with box.database() as db:
        db.execute("CREATE TRIGGER bar BEFORE DELETE ON events BEGIN SELECT raise(FAIL, 'no'); END")
    sva.run("true", wait=None)
    until(lambda: [each.what for each in sva.status().troubles] == ["clean up"])
    assert "cannot clean up: Storage" in box.cli("status").stdout
    with box.database() as db:
        db.execute("DROP TRIGGER bar")
    until(lambda: not sva.status().troubles)
    assert not Path(job.dir).exists()
