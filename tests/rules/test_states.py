import pytest

from supervisord_agent.rules.states import event_for, retry_pause


@pytest.mark.parametrize(
    ("old", "new"),
    [("running", "skipped"), ("lost", "running"), ("failed", "succeeded"), ("queued", "succeeded")],
)
def test_an_unlisted_transition_raises(old, new):
    with pytest.raises(ValueError, match="cannot go"):
        event_for(old, new)


def test_the_pause_before_a_retry_doubles_up_to_a_limit():
    assert [retry_pause(1, attempt) for attempt in (1, 2, 3, 11, 1000)] == [1, 2, 4, 600, 600]
    assert retry_pause(3600, 5) == 3600
