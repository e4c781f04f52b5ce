import pytest

from supervisord_agent.files.observe import Evidence
from supervisord_agent.rules.recovery import Verdict, judge
from supervisord_agent.rules.states import event_for, retry_pause

ENDING = {"why": "exited", "finished_at": "2030-01-01T00:00:00.000000Z"}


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


@pytest.mark.parametrize(
    ("evidence", "this_boot", "verdict"),
    [
        (Evidence(ending=ENDING), False, Verdict.FINISH),
        (Evidence(ticket=True, keeper_alive=True, ending=ENDING), True, Verdict.FINISH),
        (Evidence(ticket=True, withdrawn=True), True, Verdict.CANCEL),
        (Evidence(ticket=True, keeper_alive=True), True, Verdict.ADOPT),
        (Evidence(ticket=True), True, Verdict.START),
        (Evidence(ticket=True), False, Verdict.LOSE),
        (Evidence(), True, Verdict.LOSE),
    ],
)
def test_verdicts(evidence, this_boot, verdict):
    assert judge(evidence, this_boot) is verdict
