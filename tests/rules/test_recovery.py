import pytest

from supervisord_agent.files.observe import Evidence
from supervisord_agent.rules.recovery import Verdict, judge

EXIT_RECORD = {"why": "exited", "finished_at": "2030-01-01T00:00:00.000000Z"}


@pytest.mark.parametrize(
    ("evidence", "this_boot", "verdict"),
    [
        (Evidence(exit_record=EXIT_RECORD), False, Verdict.FINISH),
        (
            Evidence(start_file=True, keeper_alive=True, exit_record=EXIT_RECORD),
            True,
            Verdict.FINISH,
        ),
        (Evidence(start_file=True, withdrawn=True), True, Verdict.CANCEL),
        (Evidence(start_file=True, keeper_alive=True), True, Verdict.ADOPT),
        (Evidence(start_file=True), True, Verdict.START),
        (Evidence(start_file=True), False, Verdict.LOSE),
        (Evidence(), True, Verdict.LOSE),
    ],
)
def test_verdicts(evidence, this_boot, verdict):
    assert judge(evidence, this_boot) is verdict
