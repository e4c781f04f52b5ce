from tests.harness import until


def test_a_long_log_is_cut_to_its_newest_lines(box):
    box.home.mkdir(mode=0o700)
    log = box.home / "daemon.log"
    log.write_text("".join(f"line {number}\n" for number in range(300_000)))
    with log.open("a") as held_by_a_keeper:
        box.client(autostart=True).idle()
        until(lambda: " serves " in log.read_text())
        held_by_a_keeper.write("from a keeper\n")
    first, second, *_, newest_old, serves, last = log.read_text().splitlines()
    assert log.stat().st_size < 300 << 10
    assert (first, second[:5]) == ("[earlier lines were dropped]", "line ")
    assert (newest_old, " serves " in serves, last) == ("line 299999", True, "from a keeper")
