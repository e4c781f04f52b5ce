import pytest

from supervisord_agent.files.observe import Evidence
from supervisord_agent.rules.recovery import Verdict, judge

ENDING = {"why": "exited", "finished_at": "2030-01-01T00:00:00.000000Z"}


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
