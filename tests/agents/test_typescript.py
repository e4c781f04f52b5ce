"""`sva mcp`, driven by the official TypeScript client."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.harness import SVA
from tests.needs import require

FOLDER = Path(__file__).with_name("typescript")


@pytest.mark.parametrize("era", ["2025-11-25", "2026-07-28"])
def test_a_session_and_the_next_one(box, era):
    require((FOLDER / "node_modules").exists(), "`npm install --prefix tests/agents/typescript`")
    box.serve(shell_wait=1)
    session = subprocess.run(
        ["node", FOLDER / "session.js", era, *SVA, "mcp"],
        env=os.environ | {"SVA_HOST": ""},
        capture_output=True,
        text=True,
        timeout=110,
    )
    assert (session.stdout, session.stderr) == ("complete\n", "")
