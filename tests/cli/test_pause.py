"""`sva pause` and `sva resume`."""


def test_it_pauses_the_jobs_that_it_can_and_lists_them_as_paused(box, sva):
    job, queued = sva.start("sleep 99", name="build"), sva.start("true", delay=99)
    assert box.cli("pause", "build", "typo").returncode == 125
    assert not sva.get(job.id).paused

    result = box.cli("pause", queued.id, "build")
    assert (result.returncode, "is queued" in result.stderr) == (125, True)
    assert f"is paused. Let it go on with `sva resume {job.id}`" in result.stdout
    assert f"{job.id}  paused" in box.cli("list").stdout
    assert ["paused", "True"] in map(str.split, box.cli("show", "build").stdout.splitlines())
    resumed = box.json("resume", "build")
    assert (resumed["state"], resumed["paused"]) == ("running", False)
