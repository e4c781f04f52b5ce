"""The released versions of the source, taken from git history."""

import subprocess
from pathlib import Path

from tests.needs import require

PROJECT = Path(__file__).parents[2]
COMMITS = {"0.1.0": "22dd056", "0.2.0": "7771e75", "0.3.0": "9354cb6"}
PACKAGES = ("supervisord_agent", "client")


def unpack(version, folder):
    """Put a release's packages in `folder`, and return the variables that make Python use them."""
    command = ["git", "-C", PROJECT, "archive", COMMITS[version], *PACKAGES]
    archive = subprocess.run(command, capture_output=True)
    require(archive.returncode == 0, f"the commit {COMMITS[version]}: run `git fetch --unshallow`")
    folder.mkdir()
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return {"PYTHONPATH": f"{folder}:{folder}/client"}
