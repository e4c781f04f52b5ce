"""`sva queue`."""


def test_a_paused_queue_holds_jobs_that_say_what_they_wait_for(box):
    box.config.write_text("[queues.heavy]\nslots = 1\n")
    box.start_daemon()
    sva = box.client()
    assert box.cli("queue", "pause", "heavy").stdout.split()[5:7] == ["heavy", "paused"]
    first, second = sva.run("true", name="a"), sva.start("false", queue="heavy")
    flags = ["--queue", "heavy", "--priority", "-3", "--after", "a", "--after", second.id]
    running = box.popen("run", *flags, "true")
    assert "is waiting for" in running.stderr.readline()
    job = sva.list()[0]
    assert (job.priority, job.after) == (-3, [first.id, second.id])
    assert f"waiting for {sva.get(second.id).waiting_for}" in box.cli("list").stdout
    assert {each["name"]: each["queued"] for each in box.json("queue")}["heavy"] == 2
    box.cli("queue", "resume", "heavy")
    assert "skipped" in running.stderr.read()
    assert running.wait() == 125


def test_a_queue_is_made_reordered_and_removed(box, sva):
    assert box.cli("queue", "set", "gpu", "--slots", "2").stdout.split()[5:8] == [
        "gpu",
        "open",
        "2",
    ]
    assert "slots from `sva queue set`" in box.cli("queue").stdout
    job = sva.start("true", queue="gpu", delay=99, name="train")
    assert box.cli("queue", "priority", "train", "-3").stdout == f"job {job.id} has priority -3.\n"
    sva.cancel(job.id)
    assert "no queue 'gpu'" in box.cli("queue", "reset", "gpu").stderr
