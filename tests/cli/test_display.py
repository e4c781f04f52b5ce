"""What commands print about a job, with no daemon."""

import pytest
from msgspec.structs import replace

from supervisord_agent.cli.display import phrases, render
from supervisord_agent.cli.display.printing import print_result
from supervisord_agent_client import Job

JOB = Job(
    id="j1", key="k", owner="me", command="make", cwd="/w", state="queued", created_at="T", dir="/d"
)


def details(**fields):
    return [" ".join(line.split()) for line in render.details(replace(JOB, **fields))]


def test_details_leave_out_what_is_not_set_but_keep_a_zero_that_is_a_result():
    given = {"state": "succeeded", "exit_code": 0, "priority": -1, "after_any": ["j2", "j3"]}
    assert details(**given) == [
        *("id j1", "key k", "owner me", "command make", "cwd /w", "kind task", "state succeeded"),
        *("exit_code 0", "stderr merged", "priority -1", "after_any j2", "j3", "created_at T"),
        *("output_bytes 0", "dir /d", "attempt 1"),
    ]


@pytest.mark.parametrize(
    ("fields", "outcome"),
    [
        ({"state": "timed_out", "attempt": 2}, "timed out, on attempt 2."),
        ({"state": "failed", "exit_code": 3, "duration": 61}, "failed, exit code 3, after 1m01s."),
        (
            {"waiting_for": "a slot"},
            "is still queued, waiting for a slot. "
            "Wait with `sva wait j1`, or stop it with `sva cancel j1`.",
        ),
    ],
)
def test_a_summary_gives_the_outcome_with_or_without_the_name(fields, outcome):
    job = replace(JOB, name="web", **fields)
    assert phrases.summary(job) == f"job j1 {outcome}"
    assert phrases.named_summary(job) == f"job j1 (web) {outcome}"


def test_a_result_cannot_add_a_line_or_steer_the_terminal(capsys):
    print_result(None, "a\nb", "\x1b[2J é")
    assert capsys.readouterr().out == "a\\nb\n\\x1b[2J é\n"
