"""`sva schedule`."""


def test_a_schedule_is_added_listed_and_removed(box, sva):
    flags = ["--timezone", "Asia/Tokyo", "--timeout", "5m"]
    added = box.cli("schedule", "add", "yearly", "0 9 1 1 *", *flags, "--", "ls", "-l")
    assert "-01-01 00:00:00 UTC" in added.stdout
    (schedule,) = box.json("schedule")
    assert (schedule["command"], schedule["timezone"]) == ("ls -l", "Asia/Tokyo")
    assert "0 9 1 1 *" in box.cli("schedule", "list").stdout
    assert box.cli("schedule", "remove", "yearly").returncode == 0
    assert sva.schedules() == []
