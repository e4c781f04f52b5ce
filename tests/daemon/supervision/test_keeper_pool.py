"""Jobs for which no keeper can be had. tests/faults has the shortages that pass."""

import os
import shutil
import sysconfig
import venv
from pathlib import Path
from unittest import mock

import pytest

import supervisord_agent
from tests import harness


@pytest.fixture
def installed(box):
    """A daemon that runs from a venv of its own, with its own copy of the package."""
    root = box.root / "venv"
    venv.create(root, symlinks=True)
    packages = next(root.glob("lib/*/site-packages"))
    shutil.copytree(Path(supervisord_agent.__file__).parent, packages / "supervisord_agent")
    ours = sysconfig.get_path("purelib")
    (packages / "ours.pth").write_text(f"import site; site.addsitedir({ours!r})\n")
    with mock.patch.object(harness, "SVA", [str(root / "bin/python"), *harness.SVA[1:]]):
        box.start_daemon()
    return root


@pytest.mark.parametrize(
    ("deleted", "named"), [(".", "bin/python"), ("lib", "keeper/__main__.py")], ids=["venv", "sva"]
)
def test_without_its_installation_a_daemon_fails_jobs_with_the_cause(
    box, installed, deleted, named
):
    sva = box.client()
    (installed / deleted).rename(box.root / "gone")
    for job in [sva.run("touch ran", wait=0.01) for _ in range(5)]:
        job = sva.wait(job.id, 30)
        assert (job.state, job.exit_code, job.started_at) == ("failed", None, None)
        assert named in job.reason
        assert "No such file" in job.reason
        assert Path(job.dir, "exit").read_text().startswith("-\n")
        assert list(Path(job.dir).glob(".*")) == []  # A start file holds secrets.
    (failed,) = (each for each in box.json("doctor")["checks"] if each["status"] == "fail")
    assert named in failed["detail"]

    (box.root / "gone").rename(installed / deleted)
    assert sva.run("true", wait=None).ok
    assert (box.json("doctor")["ok"], os.listdir()) == (True, [])
