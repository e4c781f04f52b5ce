"""How every command reports a mistake."""

import json
import signal

from tests.harness import printed


def test_errors_are_json_for_programs_and_one_line_for_people(box, sva):
    for arguments, code, cause in [
        (["show", "nope"], "not_found", "nope"),
        (["run", "--timeout", "-5", "true"], "invalid", "--timeout"),
        (["run", "--env", "A", "true"], "invalid", "NAME=VALUE"),
        (["start", "--bogus", "true"], "invalid", "--bogus"),
        (["show", "--home", "a", "--home", "b", "x"], "invalid", "takes one --home"),
        (["start", ""], "invalid", "empty"),
    ]:
        error = box.json(*arguments)["error"]
        assert error["code"] == code
        assert cause in error["message"]
        result = box.cli(*arguments)
        assert (result.returncode, result.stdout) == (125, "")
        assert result.stderr == f"sva: {error['message']}\n"


def test_numbers_and_sizes_are_checked_by_their_flags_name(box, sva):
    for flag, value in (("--memory", "lots"), ("--cpu", "2s"), ("--retries", "1.5")):
        assert flag in box.json("start", flag, value, "true")["error"]["message"]
    assert "unit" in box.json("clean", "--retention", "7")["error"]["message"]
    assert sva.list() == []


def test_an_interruption_is_json_too(box, sva):
    job = sva.start("trap 'echo spared' TERM; echo ready; while :; do sleep 99; done")
    printed(job, "ready")
    cancelling = box.popen("cancel", "--json", "--grace", "1m", job.id)
    printed(job, "spared")
    cancelling.send_signal(signal.SIGINT)
    assert "Interrupted" in json.loads(cancelling.stdout.read())["error"]["message"]
    assert cancelling.wait(30) == 130


def test_piped_input_and_a_leading_variable_get_a_hint(box, sva):
    assert "sva run -i" in box.cli("run", "cat", input="data").stderr
    assert box.cli("run", "A=1 true", input="").stderr == ""
    assert "--env A=VALUE" in box.cli("add", "A=1", "true").stderr
