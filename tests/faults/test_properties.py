"""What must hold for every input. Hypothesis is seeded, so a run is repeatable."""

import json
import os
import unicodedata
from datetime import timedelta
from typing import get_args

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from supervisord_agent.files.job_folder import JobFolder
from supervisord_agent.files.observe import Evidence
from supervisord_agent.rules.recovery import Verdict, judge
from supervisord_agent.rules.states import TRANSITIONS, event_for, outcome
from supervisord_agent_client import Invalid, Job, State
from supervisord_agent_client.protocol.errors import BY_CODE
from supervisord_agent_client.text import clean, one_line
from supervisord_agent_client.units import MAX_SECONDS, parse_duration, parse_size
from tests.dealer import connect_dealer

seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
    max_examples=int(os.environ.get("FAULTS_EXAMPLES", 60)),
)

STATES = get_args(State)
UNFINISHED = {"queued", "running"}
AT = "2030-01-01T00:00:00.000000Z"

# The state table


@seeded
@given(st.lists(st.sampled_from(STATES), min_size=1, max_size=20))
def test_whatever_is_tried_a_job_begins_unfinished_and_ends_once(attempts):
    state, events = None, []
    for new in attempts:
        if new in TRANSITIONS.get(state, ()):
            events.append(event_for(state, new))
            state = new
        else:
            with pytest.raises(ValueError, match="cannot go"):
                event_for(state, new)
    assert events[:1] != ["job.finished"]
    assert "job.finished" not in events[:-1]
    assert (events[-1:] == ["job.finished"]) == (state not in {None, *UNFINISHED})


def test_an_unfinished_job_can_be_cancelled_and_only_a_started_one_has_a_result():
    assert {state for state in TRANSITIONS if "cancelled" in TRANSITIONS[state]} == UNFINISHED
    for result in ("succeeded", "timed_out", "lost"):
        assert [state for state in TRANSITIONS if result in TRANSITIONS[state]] == ["running"]


# Recovery's decisions


@st.composite
def exit_records(draw):
    signal = draw(st.none() | st.integers(1, 64))
    return {
        "why": draw(st.sampled_from(["exited", "cancelled", "timed_out"])),
        "finished_at": AT,
        "pid": draw(st.integers(2, 1 << 22)),
        "signal": signal,
        "exit_code": 128 + signal if signal else draw(st.integers(0, 255)),
    }


flags = st.booleans()
evidences = st.builds(
    Evidence,
    start_file=flags,
    withdrawn=flags,
    keeper_alive=flags,
    exit_record=st.none() | exit_records(),
)


@seeded
@given(evidences, flags)
def test_recovery_never_starts_twice_invents_a_result_or_loses_a_live_job(evidence, this_boot):
    verdict = judge(evidence, this_boot)
    unclaimed = evidence == Evidence(start_file=True) and this_boot
    assert (verdict is Verdict.START) == unclaimed
    assert (verdict is Verdict.FINISH) == (evidence.exit_record is not None)
    if verdict is Verdict.LOSE:
        assert (evidence.keeper_alive, evidence.withdrawn) == (False, False)
    if verdict is Verdict.ADOPT:
        assert evidence.keeper_alive
    if verdict is Verdict.CANCEL:
        assert evidence.withdrawn


@seeded
@given(exit_records())
@example({"why": "cancelled", "finished_at": AT, "pid": 2, "signal": None, "exit_code": 0})
def test_only_a_clean_exit_succeeds_and_a_stop_keeps_its_cause(exit_record):
    texts = dict.fromkeys(["id", "key", "owner", "command", "cwd", "dir"], "x")
    state, reason = outcome(Job(**texts, state="running", created_at=AT, timeout=1), exit_record)
    if exit_record["why"] == "exited":
        assert state == ("failed" if exit_record["exit_code"] else "succeeded")
    else:
        assert state == exit_record["why"]
    assert bool(reason) == (exit_record["why"] != "exited" or exit_record["signal"] is not None)


def test_an_exit_torn_by_a_power_cut_is_never_believed(tmp_path):
    folder = JobFolder(str(tmp_path), "job")
    os.makedirs(folder.path)
    exit_file = tmp_path / "jobs/job/exit"

    @seeded
    @given(exit_records(), st.data(), st.sampled_from([b"", b"\0", b" "]))
    def check(exit_record, data, filler):
        reserved = folder.reserve_exit()
        folder.write_exit(reserved, exit_record)
        os.close(reserved)
        assert folder.read_exit() == exit_record
        whole = exit_file.read_bytes()
        kept = data.draw(st.integers(0, len(whole) - 1))
        os.truncate(exit_file, kept)
        with exit_file.open("ab") as file:
            file.write(filler * (len(whole) - kept))
        assert folder.read_exit() is None

    check()


# Durations and sizes

gaps = st.sampled_from(["", " "])
cases = st.sampled_from([str, str.upper, str.title])
SPANS = {"w": "weeks", "d": "days", "h": "hours", "m": "minutes", "s": "seconds"}
SIZES = {"": 1, "B": 1, "K": 2**10, "KiB": 2**10, "KB": 10**3, "M": 2**20, "MiB": 2**20}
SIZES |= {"MB": 10**6, "G": 2**30, "GiB": 2**30, "GB": 10**9, "TiB": 2**40, "TB": 10**12}
NEAR_MISSES = [*"0159.,-+e_ \nsmhdkgib", "inf", "nan", "9" * 400, "\N{SUPERSCRIPT TWO}", "\u0663"]
anything = st.one_of(
    st.lists(st.sampled_from(NEAR_MISSES)).map("".join),
    st.text(),
    st.floats(),
    st.integers(),
    st.timedeltas(),
    st.none(),
    st.binary(),
)


@seeded
@given(st.dictionaries(st.sampled_from(list(SPANS)), st.integers(0, 1600), min_size=1), gaps, cases)
def test_a_duration_is_the_sum_of_its_terms(quarters, gap, case):
    span = timedelta(**{SPANS[unit]: count / 4 for unit, count in quarters.items()})
    for spell in (str, SPANS.get):
        text = gap.join(f"{count / 4:g}{gap}{spell(unit)}" for unit, count in quarters.items())
        assert parse_duration(case(text), "it") == span.total_seconds()


@seeded
@given(st.integers(0, 8000), st.sampled_from(list(SIZES)), gaps, cases)
def test_a_size_is_its_number_times_its_unit(halves, unit, gap, case):
    assert parse_size(case(f"{halves / 2:g}{gap}{unit}"), "it") == halves * SIZES[unit] // 2


@pytest.mark.parametrize(("parse", "most"), [(parse_duration, MAX_SECONDS), (parse_size, 2**63)])
@seeded
@given(value=anything)
def test_any_value_is_in_range_or_refused_by_name(parse, most, value):
    try:
        parsed = parse(value, "the_setting")
    except Invalid as error:
        parsed = str(error)
        assert parsed.startswith("the_setting must be")
    else:
        assert 0 <= parsed <= most
        assert parse(parsed, "the_setting") == parsed


# The text cleaner

PIECES = [b"\x1b", b"\x1b[", b"\x1b]", b"\x1b7", b"\x1b8", b"\x1b\\", b"\xc2\x9b", b"\xe2\x80\xae"]
PIECES += [b"\x1b[%d%c" % (count, move) for count in (0, 2, 9999) for move in b"ABDEFGJKm"]
PIECES += [bytes([byte]) for byte in b"\r\n\b\0\x07\t\xff\xe2[;1Am"] + [b"some text"]
terminal_output = st.lists(st.sampled_from(PIECES) | st.binary(max_size=4)).map(b"".join)
lines = st.lists(st.text(st.characters(categories=["L", "N", "P", "S", "Zs"])), max_size=8)


@seeded
@given(terminal_output)
def test_cleaned_output_is_harmless_stable_and_no_longer(raw):
    text = clean(raw)
    assert {each for each in text if unicodedata.category(each) == "Cc"} <= {"\n", "\t"}
    assert "\u202e" not in text
    assert clean(text.encode()) == text
    assert len(text) <= len(raw)


@seeded
@given(terminal_output)
def test_nothing_that_came_before_hides_the_last_line(raw):
    assert "FAILED" in clean(raw + b"\nFAILED\n").split("\n")


@seeded
@given(lines, st.sampled_from(["\n", "\r\n"]), st.sampled_from(["", "\x1b[1;31m", "\x1b]0;t\x07"]))
def test_colours_titles_and_line_ends_change_no_text(lines, end, escape):
    raw = "".join(f"{escape}{escape.join(line)}{end}" for line in lines).encode()
    assert clean(raw) == "".join(f"{line}\n" for line in lines)


@seeded
@given(st.text(st.characters()))
def test_one_line_always_prints_and_leaves_printable_text_alone(text):
    assert one_line(text).isprintable()
    assert (one_line(text) == text) == text.isprintable()


# Frames at the control socket

awkward = st.sampled_from(["", "\0", "\ud800", "done", "../x", "'", 2**62, 2**63, -1, 1e308])
scalars = st.none() | flags | st.integers() | st.floats() | st.text() | awkward
json_values = st.recursive(
    scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=4
)
JOB = {"key": "k", "name": "n", "labels": {}, "cwd": "/", "env": {}, "umask": 0, "timeout": 9}
# Fields whose values are only data. A command stays fixed, since a random one would be run.
GOOD_FIELDS = {
    "start": JOB | {"unique": False, "stderr": "merged"},
    "resolve": {"ids": ["done"]},
    "wait": {"ids": ["done"]},
    "pick_up": {"key": "k", "seal": False},
    "list": {"states": [], "labels": {}, "all_owners": True, "before": "done", "limit": 1},
    "read": {"id": "done", "offset": 0, "limit": 1, "stream": "output"},
    "cancel": {"id": "done", "grace": 0},
    "signal": {"id": "done", "signal": 15, "token": "t"},
    "replay": {"since": 0, "store_id": None},
    "inbox": {"after": 0},
    "ack": {"ids": ["done"], "unhurried": False},
    "abandon": {"request_id": 0},
}


def values_like(good):
    """Mostly of the right type, so as to get past the decoder."""
    words = st.text() | awkward
    return st.one_of(
        {list: st.lists(words), dict: st.dictionaries(st.text(), words), str: words}.get(
            type(good), st.integers(0, 2**62)
        ),
        json_values,
    )


@st.composite
def requests_with_one_odd_field(draw):
    op = draw(st.sampled_from(list(GOOD_FIELDS)))
    fields, envelope = dict(GOOD_FIELDS[op]), {"v": 1, "id": 1, "owner": "default"}
    if op == "start":
        fields["key"] = str(draw(st.integers()))
    where, name = draw(st.sampled_from([(part, n) for part in (fields, envelope) for n in part]))
    where[name] = draw(values_like(where[name]))
    if op == "start":
        fields = {"job": fields | {"command": "true"}}
    return [json.dumps(envelope | {"request": {"op": op} | fields}).encode()]


@st.composite
def spliced_requests(draw):
    frame = b'{"v": 1, "id": 1, "request": {"op": "read", "id": "done", "offset": 0}}'
    start, length = draw(st.integers(0, len(frame))), draw(st.integers(0, 8))
    return [frame[:start] + draw(st.binary(max_size=4)) + frame[start + length :]]


noise = st.lists(st.binary() | json_values.map(json.dumps).map(str.encode), min_size=1, max_size=3)


def test_any_frames_get_one_proper_reply_and_the_daemon_serves_on(box, sva):
    done = sva.run("echo hello", name="done", wait=None)
    ask = connect_dealer(box)

    def check(frames):
        reply = ask(*frames)
        assert ("result" in reply) != ("error" in reply)
        if "error" in reply:
            assert reply["error"]["code"] in BY_CODE.keys() - {"storage"}, reply
        assert ask(b'{"v": 1, "id": 424242, "request": {"op": "status"}}')["id"] == 424242

    seeded(given(noise | spliced_requests())(check))()
    thorough = settings(seeded, max_examples=4 * seeded.max_examples)
    thorough(given(requests_with_one_odd_field())(check))()
    assert sva.get(done.id) == done
    assert len(sva.list(all_owners=True, limit=100_000)) > 1
    assert sva.run("true", wait=None).ok
