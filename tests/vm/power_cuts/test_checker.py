"""The power-cut checker can fail: spoil one part of a sound record, and it says which."""

import pytest

from tests.faults.orders import Mark, Order

from .checker import Record, check

START = Mark("started", 1, 0.0)
END = Mark("ended", 1, 1.0)


def job(key, state, exit_code, finished_at):
    return {
        "id": key.upper(),
        "key": key,
        "state": state,
        "exit_code": exit_code,
        "attempt": 1,
        "started_at": "1970-01-01T00:00:10Z",
        "finished_at": finished_at,
    }


# Job A fails before the cut. Job B is running at the cut, and is lost in the boot at 20 s.
A = job("a", "failed", 3, "1970-01-01T00:00:11Z")
B = job("b", "lost", None, "1970-01-01T00:00:21Z")
FIRST_BOOT = {"time": 0, "lost_writes": False}
B_ENDED = (4, "job.finished", "B", "lost", None)
SOUND = Record(
    orders={"a": Order("a", code=3), "b": Order("b")},
    marks={"a": [START, END], "b": [START]},
    accepted=[("a", "A"), ("b", "B"), ("b", "B")],
    endings=[("A", "failed", 3), ("B", "lost", None)],
    events=[(3, "job.finished", "A", "failed", 3), B_ENDED],
    jobs=[A, B],
    repeats=[("a", "A"), ("b", "B")],
    boots=[FIRST_BOOT, {"time": 20, "lost_writes": True}],
    log="",
)

FAULTS = {
    "a job that a client was told of is gone": ("forgotten job", {"accepted": [("c", "C")]}),
    "a job that the subscriber heard of is gone": (
        "forgotten job",
        {"events": [(1, "job.queued", "C", "queued", None), *SOUND.events]},
    ),
    "a job never ends": ("forgotten job", {"jobs": [A | {"finished_at": None}, B]}),
    "a command runs again": ("double start", {"marks": SOUND.marks | {"b": [START, START]}}),
    "a key makes another job": ("double start", {"repeats": [("a", "C")]}),
    "a client was told another code": ("changed ending", {"endings": [("A", "failed", 4)]}),
    "the subscriber heard another state": (
        "changed ending",
        {"events": [*SOUND.events, (5, "job.finished", "B", "succeeded", 0)]},
    ),
    "an ending is not announced": ("missing event", {"events": [B_ENDED]}),
    "a code is not the job's": ("wrong ending", {"orders": SOUND.orders | {"a": Order("a", 4)}}),
    "a job that did not end has a code": ("wrong ending", {"marks": SOUND.marks | {"a": [START]}}),
    "a job is lost between cuts": (
        "needless loss",
        {"boots": [FIRST_BOOT, {"time": 30, "lost_writes": True}]},
    ),
    "a process crashes": ("crash", {"log": "Traceback (most recent call last):"}),
    "the cut loses nothing": (
        "harmless cuts",
        {"boots": [FIRST_BOOT, {"time": 20, "lost_writes": False}]},
    ),
}


def test_a_sound_record_passes():
    assert check(SOUND) == []


@pytest.mark.parametrize(("kind", "spoiled"), FAULTS.values(), ids=FAULTS)
def test_each_fault_is_reported(kind, spoiled):
    assert [violation.kind for violation in check(SOUND._replace(**spoiled))] == [kind]
