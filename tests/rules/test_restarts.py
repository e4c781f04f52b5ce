from supervisord_agent.rules.restarts import back_off


def test_the_pause_doubles_up_to_a_minute_and_a_healthy_run_resets_it():
    pauses, quick_exits = [], 0
    for lasted in [0, 9.9, 0, 0, 0, 0, 0, 0, 10, 0, 0]:
        pause, quick_exits = back_off(1, quick_exits, lasted)
        pauses.append(pause)
    assert pauses == [1, 2, 4, 8, 16, 32, 60, 60, 1, 1, 2]
    assert back_off(1, 10**6, 0) == (60, 10**6 + 1)
    assert back_off(3600, 5, 0) == (3600, 6)
