import unicodedata

import pytest

from supervisord_agent_client.text import clean, one_line, plain


@pytest.mark.parametrize(
    ("raw", "text"),
    [
        ("plain\tné 日本\n\n".encode(), "plain\tné 日本\n\n"),
        (b"\x1b[1;31mred\x1b(B\x1b[m", "red"),
        (b"a\r\nb\r\r\n", "a\nb\n"),
        (b"10%\r50%\r100%\r", "100%"),
        (b"step 1\rstep 2\rdone\n", "done\n"),
        (b"fetching   \rdone\n", "done\n"),
        (b"|\r/\r-\rdone\n", "done\n"),
        (b"set: pipefail\r: invalid option name\r\n", "set: pipefail␍: invalid option name\n"),
        (b"a: /bin/sh\r: bad interpreter\n", "a: /bin/sh␍: bad interpreter\n"),
        (b"\x1b[31mno tag v1\r was found\x1b[m", "no tag v1␍ was found"),
        (b"width '50%\r' is no number", "width '50%␍' is no number"),
        (b"id,name\r1,ann\r2,bob\r", "id,name␍1,ann␍2,bob"),
        (b"working\r\x1b[Kdone\n", "done\n"),
        (b"one\x1b[1G\x1b[2Ktwo", "two"),
        (b"wait |\b/\b-\b\\\bok", "wait ok"),
        (b"top\na 1%\nb 1%\n\x1b[2Aa 9%\nb 9%\nend\n", "top\na 9%\nb 9%\nend\n"),
        (b"a 1%\nb 1%\n\x1b[2A\x1b[2K\ra done\r\x1b[2Bend", "a done\nb 1%\nend"),
        (b"only\x1b[99A\x1b[99B", "only\n"),
        (b"a 1%\nb 1%\n\r\x1b[1A\x1b[2K\x1b[1A\x1b[2KFAILED\n", "FAILED\n"),
        (b"a 1%\nb 1%\nc 1%\n\x1b[3A\x1b[JFAILED\n", "FAILED\n"),
        (b"error\x1b[1B\rnext\x1b[Elast", "error\nnext\nlast"),
        (b"working 99%\r\x1b[K", ""),
        (b"got 10%\x1b[3D99%", "got 99%"),
        (b"got \x1b710%\x1b899%", "got 99%"),
        (b"kept\n\x1b[H\x1b[2Jnew", "kept\nnew"),
        (b"\x1b]8;;file:///x\x1b\\link\x1b]8;;\x1b\\", "link"),
        (b"\x1b]0;never ended\nnext", "\nnext"),
        (b"a\x00\x07\xc2\x9b\xe2\x80\xaeb\xff\x1b", "ab\ufffd"),
    ],
)
def test_clean(raw, text):
    assert clean(raw) == text


def test_only_controls_and_marks_that_reorder_text_are_removed():
    marks = {"LRE", "RLE", "PDF", "LRO", "RLO", "LRI", "RLI", "FSI", "PDI"}
    for each in set(map(chr, range(0x2100))) - set("\b\t\n\r\x1b"):
        is_hidden = unicodedata.category(each) == "Cc" or unicodedata.bidirectional(each) in marks
        text = f"a{each}b"
        assert plain(text.encode()) == clean(text.encode()) == ("ab" if is_hidden else text)


def test_one_line_spells_out_what_would_not_print():
    assert one_line("é\n\x1b[2J\udcff") == r"é\n\x1b[2J\udcff"
