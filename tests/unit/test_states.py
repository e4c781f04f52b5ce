import pytest

from supervisord_agent.daemon.states import Verdict, admit, event_for, judge
from supervisord_agent.evidence import Evidence
from supervisord_agent.settings import Settings
from supervisord_agent_client import QueueFull

ENDING = {"why": "exited", "finished_at": "2030-01-01T00:00:00.000000Z"}


@pytest.mark.parametrize(
    ("old", "new"),
    [("running", "queued"), ("lost", "running"), ("failed", "succeeded"), ("queued", "succeeded")],
)
def test_an_unlisted_transition_raises(old, new):
    with pytest.raises(ValueError, match="cannot go"):
        event_for(old, new)


def test_admission_never_jumps_the_queue():
    settings = Settings(max_running=2, max_queued=2)
    assert admit(1, 0, settings) == "running"
    assert admit(2, 0, settings) == admit(1, 1, settings) == "queued"
    with pytest.raises(QueueFull):
        admit(2, 2, settings)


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
