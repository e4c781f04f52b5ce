"""How every command reports a mistake."""


def test_errors_are_json_for_programs_and_one_line_for_people(box, sva):
    for arguments, code, cause in [
        (["show", "nope"], "not_found", "nope"),
        (["run", "--timeout", "-5", "true"], "invalid", "--timeout"),
        (["run", "--env", "A", "true"], "invalid", "NAME=VALUE"),
        (["start", "--bogus", "true"], "invalid", "--bogus"),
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
