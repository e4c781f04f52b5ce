"""A passphrase is asked for on the job's own terminal, and never on its caller's."""

import os

import pytest

from supervisord_agent.keeper.input.variables import with_own_terminal


@pytest.mark.parametrize(
    "given",
    ["GPG_TTY=/dev/pts/0\0A=1\0B=\0", "A=1\0GPG_TTY=\0B=\0", "A=1\0B=\0GPG_TTY=x\0", "A=1\0B=\0"],
)
def test_gpg_tty_is_the_jobs_terminal_or_is_absent(given):
    ours, theirs = os.openpty()
    with open(ours), open(theirs), open(os.devnull) as nothing:
        assert with_own_terminal(given, nothing.fileno()) == "A=1\0B=\0"
        assert with_own_terminal(given, theirs) == f"A=1\0B=\0GPG_TTY={os.ttyname(theirs)}\0"
