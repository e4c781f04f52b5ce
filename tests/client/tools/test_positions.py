"""What a model has read is not sent again, and is not news."""

import asyncio
import re

import pytest

from supervisord_agent.daemon.conversation.tools.turn import SeenFile
from supervisord_agent_client.protocol.conversation import Seen
from tests.client.tools.conftest import Agent
from tests.harness import printed, until


@pytest.fixture
def restarted(agent):
    """Makes an agent that has nothing of the last one but its owner."""
    return lambda: Agent(agent.client)


@pytest.mark.parametrize("tool", ["job_wait", "job_cancel"])
async def test_the_end_of_a_log_that_was_read_is_what_is_new(restarted, sva, box, gate, tool):
    last = box.gate("last")
    job = sva.start(f"seq -f 'row %g' 500; {gate}; echo fresh; {last}")
    printed(job, "row 500")
    assert "row 1\n" in (await restarted()("job_output", job_id=job.id)).text
    assert "No new output" in (await restarted()("job_output", job_id=job.id)).text
    gate.open()
    printed(job, "fresh")
    if tool == "job_wait":
        last.open()
    result = await restarted()(tool, job_id=job.id)
    assert result.structured["tail"] == "row 498\nrow 499\nrow 500\nfresh\n"
    assert "left out" not in result.text
    assert "\nrow 1\n" in (await restarted().tools.recover(job.key)).text


@pytest.mark.parametrize("code", [0, 1])
async def test_a_notification_repeats_only_the_cause_of_a_failure(restarted, sva, gate, code):
    rows = "seq -f 'row %g'"
    job = sva.start(f"{rows} 99; echo 'error: no'; {rows} 100 200; {gate}; echo fresh; exit {code}")
    printed(job, "row 200")
    await restarted()("job_output", job_id=job.id)
    gate.open()
    notification = await restarted().tools.notification(sva.wait(job.id))
    assert "fresh</summary>" in notification
    assert ("100:error: no" in notification) == bool(code)
    assert all(f"row {number}\n" not in notification for number in (50, 150))
    assert "left out" not in (await restarted()("job_wait")).text


@pytest.mark.parametrize("reads_the_gap", [False, True])
async def test_earlier_output_is_said_to_be_left_out_until_it_is_read(
    agent, sva, gate, reads_the_gap
):
    job = sva.start(f"seq -f 'row %g' 3000; {gate}; echo fresh")
    printed(job, "row 3000")
    page = await agent("job_output", job_id=job.id)
    while reads_the_gap and (following := re.search(r"job_output (?:with )?line=(\d+)", page.text)):
        page = await agent("job_output", job_id=job.id, line=following[1])
    gate.open()
    result = await agent("job_wait")
    assert result.structured["tail"] == "row 2998\nrow 2999\nrow 3000\nfresh\n"
    assert ("left out" in result.text) != reads_the_gap


async def test_a_failure_shows_a_cause_that_an_earlier_excerpt_left_out(agent, sva, gate):
    steps = "printf 'step %s\\n' {a..z}{a..z}"
    job = sva.start(f"seq 9000; echo 'Saldo stimmt nicht'; {steps}; {steps}; {gate}; exit 1")
    until(lambda: sva.read(job.id, limit=1 << 20).data.count(b"step zz") == 2)
    assert "Saldo" not in (await agent("job_output", job_id=job.id)).text
    gate.open()
    assert "Saldo stimmt nicht" in (await agent("job_wait")).text


@pytest.mark.parametrize("reading", [{}, {"tail": 5}, {"until": "OK"}])
async def test_a_match_that_was_read_is_old(restarted, sva, box, gate, reading):
    job = sva.start(
        f"echo Build OK; {gate}; echo Build FAILED; {box.gate('last')}", service=True, name="w"
    )
    printed(job, "Build OK")
    tool = "job_wait" if "until" in reading else "job_output"
    assert "Build OK" in (await restarted()(tool, job_id=job.id, **reading)).text

    stale = await restarted()("job_wait", until="Build (OK|FAILED)", wait=0)
    assert "No new line matches" in stale.text
    assert "OLD match, printed before your last read: 'Build OK'" in stale.text
    waiting = asyncio.create_task(restarted()("job_wait", until="Build (OK|FAILED)"))
    gate.open()
    assert (await waiting).structured["tail"] == "Build FAILED"


async def test_a_line_that_was_half_read_can_still_match(agent, sva, box, gate):
    job = sva.start(f"printf 'Build '; {gate}; echo OK; {box.gate('last')}")
    printed(job, "Build ")
    await agent("job_output", job_id=job.id)
    assert "OLD match" in (await agent("job_wait", until="Build", wait=0)).text
    gate.open()
    assert (await agent("job_wait", until="^Build OK")).structured["tail"] == "Build OK"


async def test_an_owners_file_stays_small_and_keeps_the_newest_positions(tmp_path):
    file = SeenFile(str(path := tmp_path / "me"))
    for batch in range(100):
        positions = {f"job{batch}-{number}/1": 1 for number in range(1000)}
        await file.add(Seen(positions | {"server/1": batch}))
    path.write_bytes(path.read_bytes() + b'\n{"positions": {"server/1": 10')  # A crash cut it.
    kept = (await SeenFile(str(path)).read()).positions
    assert (kept["server/1"], "job99-999/1" in kept, "job1-1/1" in kept) == (99, True, False)
    assert path.stat().st_size < 1_100_000


async def test_what_a_full_screen_program_took_away_is_not_shown_at_its_end(agent, sva, gate):
    drawing = rf"printf 'before\n\033[?1049h\033[Hmenu'; {gate}; printf '\033[?1049lafter\n'"
    job = sva.start(drawing, pty=True)
    printed(job, "menu")
    assert "menu" in (await agent("job_output", job_id=job.id)).text
    gate.open()
    assert (await agent("job_wait")).structured["tail"] == "before\nafter\n"


async def test_reading_the_last_lines_leaves_those_before_them_unread(agent, sva, gate):
    job = sva.start(f"echo Build FAILED; seq -f 'row %g' 20; {gate}")
    printed(job, "row 20")
    assert "FAILED" not in (await agent("job_output", job_id=job.id, tail=2)).text
    assert "OLD" in (await agent("job_wait", job_ids=[job.id], until="row 20", wait=0)).text
    job = sva.start(f"echo Build FAILED; seq -f 'line %g' 20; {gate}")
    printed(job, "line 20")
    await agent("job_output", job_id=job.id, tail=2)
    assert "Build FAILED" in (await agent("job_output", job_id=job.id)).text
