from tests.harness import keeper_of, kill, named, until


def test_a_lost_job_does_not_go_on_to_its_next_command(box, sva):
    """A subshell would create `went-on` if it got to run after its `sleep` was killed."""
    # With the keeper's pipe as its stderr, a shell would die of reporting the kill.
    job = sva.start("exec 2> log; for _ in {1..40}; do (sleep 600; : > went-on) & done; wait")
    until(lambda: len(named("sleep")) == 40)
    kill(keeper_of(job))
    assert sva.wait(job.id).state == "lost"
    assert not (box.work / "went-on").exists()
