"""What a test needs beyond Python. Without it the test skips, but in CI it fails."""

import os

import pytest


def require(available, what):
    if not available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")
