"""`sva show`."""

from tests.harness import until


def test_leftovers_and_failed_stages_are_shown_in_words(box, sva):
    job = sva.run("false | cat; sleep 99 &", watch_pipelines=True)
    until(lambda: sva.get(job.id).leftovers[0].command == "sleep 99")
    lines = [" ".join(line.split()) for line in box.cli("show", job.id).stdout.splitlines()]
    assert f"leftovers {job.leftover_pids[0]} sleep 99" in lines
    assert "failed_stages stage 1 exit code 1 false" in lines
    sva.cancel(job.id)
