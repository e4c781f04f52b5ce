"""pinentry asks on the job's own terminal, and never on the harness's."""

import os
import select
import shutil
import subprocess
import tempfile

import pytest

from tests.needs import require

COMMIT = "git -c user.name=Ann -c user.email=ann@example.org commit -qS --allow-empty -m signed"


@pytest.fixture
def harness_terminal(box, user, monkeypatch):
    """With a key that has a passphrase, and an agent that was running before."""
    require(shutil.which("gpg") and shutil.which("pinentry-curses"), "gpg and pinentry-curses")
    ours, theirs = os.openpty()
    with open(ours), open(theirs), tempfile.TemporaryDirectory() as keys:  # A short socket path.
        monkeypatch.setenv("GNUPGHOME", keys)
        monkeypatch.setenv("GPG_TTY", os.ttyname(theirs))
        monkeypatch.setenv("TERM", "xterm")
        set_up = f"""git init -q; cd {keys}
            echo pinentry-program {shutil.which("pinentry-curses")} > gpg-agent.conf
            echo s2k-count 65536 >> gpg-agent.conf
            gpg --batch --passphrase sesame --quick-gen-key 'Ann <ann@example.org>' ed25519"""
        try:
            subprocess.run(set_up, shell=True, check=True, capture_output=True)
            yield ours
        finally:
            subprocess.run(["gpgconf", "--kill", "gpg-agent"], check=True)


@pytest.mark.parametrize("session", [False, True])
async def test_a_signed_commit_asks_on_a_pty_and_otherwise_suggests_one(
    user, harness_terminal, new_agent, session
):
    (user / ".bashrc").write_text("export GPG_TTY=$(tty)")
    agent = new_agent(session=session)
    assert "pty=true" in (await agent("shell", command=COMMIT)).text
    asked = await agent("shell", command=COMMIT, pty=True)
    assert "Passphrase" in asked.text
    await agent("job_send", job_id=asked.job.id, input="sesame")
    assert (await agent.client.wait(asked.job.id)).ok
    assert select.select([harness_terminal], [], [], 0)[0] == []
