"""Patterns on musl, where a plain installation has no RE2."""

import itertools
import sys
from unittest import mock

import pytest

from supervisord_agent.daemon.output.search import compile_linear
from supervisord_agent_client import Invalid


def test_plain_texts_are_found_and_other_patterns_are_refused_with_the_next_step(box):
    (box.root / "sitecustomize.py").write_text("import sys; sys.modules['re2'] = None")
    box.start_daemon({"PYTHONPATH": str(box.root)})
    sva = box.client()
    job = sva.run(r"printf 'a.c: error\nabc\nFAILED\nnot FAILED\n'", wait=None)
    assert sva.search(job.id, r"a\.c|^FAILED$").lines == ["a.c: error", "FAILED"]
    for pattern in "^(a+)+$", "a.c", r"\d", "a|" * 100 + "b":
        with pytest.raises(Invalid, match="pip install google-re2"):
            sva.search(job.id, pattern)


def test_a_pattern_that_works_without_re2_means_the_same_with_it():
    lines = [b"", b"a", b"a\n", b"b\naa\n", "é<a$\n".encode(), b"\\|^.a\n\nb"]
    compared = 0
    for letters in itertools.product("aé<.|^$\\\n*", repeat=3):
        source = "".join(letters)
        try:
            with mock.patch.dict(sys.modules, re2=None):
                plain = compile_linear(source)
        except ValueError:
            continue
        compared += 1
        for text in lines:
            ours, theirs = plain.search(text), compile_linear(source).search(text)
            assert (ours and ours.span()) == (theirs and theirs.span()), (source, text)
    assert compared > 100
