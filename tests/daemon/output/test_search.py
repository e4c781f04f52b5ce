"""A search finds the same lines however the output is coloured, cut up or thinned out."""

import asyncio
import re
from pathlib import Path

from supervisord_agent.daemon.output.masking import NO_MASK
from supervisord_agent.daemon.output.search import Pattern
from supervisord_agent.files.job_folder import JobFolder

KIB, MIB = 1 << 10, 1 << 20


def printing(sva, data):
    Path("data").write_bytes(data)
    return sva.run("cat data", wait=None)


def test_a_word_is_found_through_whatever_does_not_print(sva):
    hidden = ["\x1b[1;31m", "\x1b[K", "\x1b]0;title\x07", "\b", "\0", "\x7f", "\x9b", "\u202e"]
    # Far apart, so that each is the only thing to clean in its part of the output.
    filler = b"an ordinary line\n" * 5000
    lines = [f"nee{each}dle\n".encode() for each in hidden] + [b"10%\rneedle\r\n", b"\xffneedle"]
    job = printing(sva, data := filler.join(lines))
    found = sva.search(job.id, "^\ufffd?needle$")
    assert found.lines == ["needle"] * 9 + ["\ufffdneedle"]
    assert [data[a:b] for a, b in found.spans] == [*lines[:8], b"needle\r\n", lines[-1]]
    assert sva.search(job.id, "title|31m").lines == []


def test_a_match_is_found_once_wherever_a_chunk_or_a_read_ends(sva):
    # Each half of a line that was cut in two would match by itself.
    lines = [b"<%d %s>" % (number, b"x" * (number % 997)) for number in range(5000)]
    job = printing(sva, data := b"\n".join(lines) + b"\n")
    assert len(data) > 2 * MIB
    found = sva.search(job.id, "<|>", limit=10_000)
    assert found.lines == [line.decode() for line in lines]
    assert (found.next_offset, found.more) == (len(data), False)

    for border in 64 * KIB, MIB:
        job = printing(sva, b"x" * (border - 3) + b"needle" + b"x" * 100 * KIB)
        assert sva.search(job.id, "needle").lines[0].strip("x") == "needle"


async def test_a_search_ends_if_the_file_is_emptied_under_it(tmp_path):
    (tmp_path / "jobs/j").mkdir(parents=True)
    (output := tmp_path / "jobs/j/output").write_bytes(b"line\n" * MIB)

    class Emptying:
        def search(self, *_):
            output.write_bytes(b"")

    search = Pattern(Emptying()).find(JobFolder(str(tmp_path), "j"), 0, 1, NO_MASK)
    found, _ = await asyncio.wait_for(search, 30)
    assert found.lines == []


def test_a_search_steps_over_a_hole(box):
    sva = box.serve(max_output="8MiB")
    job = sva.run("seq 3000000", wait=None)
    kept = re.findall(rb"(?m)^\d+0000$", b" ".join(sva.follow(job.id)))
    assert 100 < len(kept) < 200
    assert sva.search(job.id, r"^\d+0000$", limit=300).lines == [each.decode() for each in kept]
    from_inside = sva.search(job.id, r"^\d+0000$", offset=2 * MIB, limit=300)
    assert from_inside.lines == [each.decode() for each in kept if int(each) > 200_000]
    assert sva.search(job.id, "^1000000$").lines == []
