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
        box.start_daemon(env={"PYTHONPATH": ""})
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


def test_a_few_kills_in_a_row_do_not_fail_a_job_with_a_short_time_limit(box, installed):
    (launcher,) = installed.glob("lib/*/site-packages/supervisord_agent/keeper/__main__.py")
    (kills := box.root / "kills").mkdir()
    launcher.write_text(
        f"import os\nif len(os.listdir({str(kills)!r})) < 4:\n"
        f"    os.mkdir(f'{kills}/{{os.getpid()}}')\n    os.kill(os.getpid(), 9)\n"
        + launcher.read_text()
    )
    job = box.client().run("sleep 99", timeout=0.01, wait=None)
    assert (job.state, len(os.listdir(kills))) == ("timed_out", 4)
