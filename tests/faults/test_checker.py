"""The checker can fail: take a safeguard out of a copy of the product, and it says which.

Each scene is played on the true product too, so that the complaint is known to come from the edit.
"""

import shutil
import signal
from contextlib import closing

import pytest

from tests.harness import alive, until

from . import scenes
from .checker import check
from .rig import PROJECT, Rig

FOLDER = "supervisord_agent/files/job_folder.py"
EVENTS = "client/supervisord_agent_client/_api/events.py"
IDLE = "supervisord_agent/idle/survey.py"
RENAME = 'os.rename(self.file(".start"), self.file(".running"))'


def two_keepers_get_one_start_file(rig):
    stopped = scenes.spring(rig, "keeper after hear start", signal.SIGSTOP)
    rig.submit([scenes.new_order(rig, "contested")])
    first = stopped()
    scenes.kill_daemon(rig)
    rig.finish()
    until(lambda: not any(rig.home.path.glob("keepers/*")))
    rig.thaw()
    until(lambda: not alive(first))


def a_subscriber_comes_late(rig):
    rig.submit([scenes.new_order(rig, "unheard")])
    rig.finish()
    rig.subscribe("after the job")


def a_new_daemon_meets_a_fresh_claim(rig):
    scenes.behind_a_stopped_keeper(rig, "keeper after rename .running")


def idle_is_asked_under_a_task(rig):
    with scenes.closed_gate(rig) as gate:
        order = scenes.new_order(rig, "overlooked", pause=str(gate))
        rig.submit([order])
        scenes.await_print(rig, order)
        scenes.ask_idle(rig)


MUTANTS = {
    "no claim": (
        FOLDER,
        (RENAME, RENAME + '; os.close(self._write(".start", os.pread(descriptor, 1 << 20, 0)))'),
        two_keepers_get_one_start_file,
        "double start",
    ),
    "no replay": (
        EVENTS,
        # It skips to the newest event, as a plain subscriber would.
        ("page.events", "page.events[-1:]"),
        a_subscriber_comes_late,
        "missing event",
    ),
    "no lock": (
        FOLDER,
        ("fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)", "pass"),
        a_new_daemon_meets_a_fresh_claim,
        "needless loss",
    ),
    "no count": (
        IDLE,
        ("running=jobs.running", "running=0"),
        idle_is_asked_under_a_task,
        "false idle",
    ),
}


def complaints(root, source, scene):
    root.mkdir()
    with closing(Rig(root, source)) as rig:
        rig.serve()
        scene(rig)
        return {violation.kind for violation in check(rig).violations}


@pytest.mark.parametrize(("file", "edit", "scene", "complaint"), MUTANTS.values(), ids=MUTANTS)
def test_a_missing_safeguard_is_caught(tmp_path, file, edit, scene, complaint):
    copy = tmp_path / "copy"
    for package in ("supervisord_agent", "client"):
        shutil.copytree(PROJECT / package, copy / package)
    text = (copy / file).read_text()
    assert edit[0] in text
    (copy / file).write_text(text.replace(*edit))

    assert complaints(tmp_path / "sound", PROJECT, scene) == set()
    assert complaint in complaints(tmp_path / "broken", copy, scene)
