"""The campaign's checker passes an honest run, and each of its checks can fail."""

import sqlite3
import subprocess
from contextlib import closing

import pytest

from tests.boxes.checker import violations
from tests.boxes.conversation import RECORDED

STEPS = [
    ("put", "sent", b"content"),
    ("run", RECORDED.format(number=1, body="sha256sum sent")),
    ("run", RECORDED.format(number=2, body="echo made > out/file; (exit 3)")),
    ("get", "out/file"),
    ("start", RECORDED.format(number=4, body="true")),
    ("collect", 4),
    "end of turn",
]


class Evidence:
    """What is left when plain bash has taken the steps."""

    def __init__(self, work):
        self.work = work
        (work / "sent").write_bytes(b"content")
        ran = {number: self.run(number) for number in (1, 2, 4)}
        self.saved = dict.fromkeys(range(len(STEPS)), (None, None))
        self.saved |= {1: ran[1], 2: ran[2], 3: (None, b"made\n"), 5: ran[4]}
        self.edit_ledger("ended 4 0\n", "ended 4 0\npaused 6\n")

    def run(self, number):
        done = subprocess.run(["bash", "-c", STEPS[number][1]], cwd=self.work, capture_output=True)
        return done.returncode, done.stdout

    def edit_ledger(self, old, new):
        ledger = self.work / "ledger"
        ledger.write_text(ledger.read_text().replace(old, new))

    def violations(self):
        with closing(sqlite3.connect(self.work / "progress", isolation_level=None)) as progress:
            progress.execute("CREATE TABLE results (step, code, data)")
            rows = [(number, *result) for number, result in self.saved.items()]
            progress.executemany("INSERT INTO results VALUES (?, ?, ?)", rows)
        return list(violations(STEPS, self.work, self.work / "progress"))


@pytest.fixture
def evidence(tmp_path):
    return Evidence(tmp_path)


def test_an_honest_run_has_no_violation(evidence):
    assert evidence.violations() == []


def test_a_command_that_ran_twice_is_found_though_the_second_result_was_saved(evidence):
    evidence.saved[2] = evidence.run(2)
    assert evidence.violations() == ["step 2 began 2 times", "step 2 ended 2 times"]


@pytest.mark.parametrize(
    ("old", "new", "violation"),
    [
        ("began 2\n", "", "step 2 began 0 times"),
        ("ended 2 3\n", "", "step 2 ended 0 times"),
        ("paused 6\n", "began 9\n", "step 9 began 1 times"),
        ("ended 4 0\n", "paused 6\nended 4 0\n", "step 6 paused the box under step 4"),
        ("began 4\n", "paused 6\nbegan 4\n", "step 6 paused the box under step 4"),
        ("ended 4 0\n", "paused 3\nended 4 0\n", "step 3 paused the box under step 4"),
    ],
)
def test_a_wrong_history_is_found(evidence, old, new, violation):
    evidence.edit_ledger(old, new)
    assert violation in evidence.violations()


@pytest.mark.parametrize(
    ("number", "spoil", "violation"),
    [
        (2, lambda code, data: (0, data), "step 2 has the wrong exit code"),
        (2, lambda code, data: (code, data[:-1]), "step 2 has the wrong output"),
        (5, lambda code, data: (None, data), "step 5 has the wrong exit code"),
        (5, lambda code, data: (code, data * 2), "step 5 has the wrong output"),
        (3, lambda code, data: (code, b"mad"), "step 3 fetched the wrong file"),
    ],
)
def test_a_wrong_result_is_found(evidence, number, spoil, violation):
    evidence.saved[number] = spoil(*evidence.saved[number])
    assert evidence.violations() == [violation]


def test_a_missing_result_is_found(evidence):
    del evidence.saved[3]
    assert evidence.violations() == ["step 3 has no saved result"]


def test_a_file_that_was_not_put_in_whole_is_found(evidence):
    (evidence.work / "sent").write_bytes(b"cont")
    assert evidence.violations() == ["step 0 left the wrong file"]


def test_a_file_that_was_completed_only_after_its_command_read_it_is_found(evidence):
    evidence.edit_ledger("began 1\nended 1 0\n", "")
    (evidence.work / "sent").write_bytes(b"cont")
    evidence.saved[1] = evidence.run(1)
    (evidence.work / "sent").write_bytes(b"content")
    assert "step 1 read the wrong file" in evidence.violations()
