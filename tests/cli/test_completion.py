"""Completion, through the script that bash is given."""

import shlex
import subprocess

import pytest

from tests.harness import SVA


@pytest.fixture
def complete(box):
    program = box.root / "sva"
    program.write_text(f'#!/bin/sh\nexec {shlex.join(SVA)} "$@"\n')
    program.chmod(0o755)
    script = box.cli("completion", "bash").stdout

    def suggestions(*words):
        ask = f'COMP_WORDS=(sva "$@"); COMP_CWORD=$#; _sva_completion {program}'
        command = ["bash", "-c", f'{script}\n{ask}; printf "%s\\n" "${{COMPREPLY[@]}}"', "-"]
        result = subprocess.run([*command, *words], capture_output=True, text=True, timeout=60)
        assert result.stderr == ""
        return set(result.stdout.splitlines()) - {""}

    return suggestions


def test_it_never_starts_a_daemon(box, complete):
    assert complete("qu") == {"queue"}
    assert complete("cancel", "") == set()
    assert not box.home.exists()


def test_it_offers_ids_and_the_owners_plain_names(box, complete):
    sva = box.serve()
    jobs = [sva.run("true", name=name) for name in ("web", "$(touch pwned)")]
    jobs.append(sva.for_owner("other").run("true", name="worker"))
    assert complete("logs", "") == {"web", *(job.id for job in jobs)}
    assert complete("start", "--owner", "other", "--after", "w") == {"worker"}
    assert complete("queue", "pause", "") == {"default"}


def test_it_offers_no_ids_for_another_host(sva, far, complete):
    sva.run("true")
    assert complete("show", "--host", far.host, "") == set()
    assert not far.listening()
