"""A kill before and after every step. A scene fails unless its trap has sprung."""

from contextlib import closing

import pytest

from . import scenes
from .checker import check
from .rig import Rig
from .steps import STEPS, traps

pytestmark = pytest.mark.slow

SCENES = {
    "accept": scenes.on_the_way_in,
    "start": scenes.from_the_queue,
    "claim": scenes.on_the_way_in,
    "spawn": scenes.on_the_way_in,
    "gap": scenes.in_a_gap,
    "exit": scenes.straight_through,
    "exit alone": scenes.with_no_daemon,
    "commit": scenes.straight_through,
    "publish": scenes.with_a_listener,
    "acknowledge": scenes.straight_through,
    "run": scenes.in_run,
    "retry": scenes.in_a_retry,
    "fire": scenes.in_a_firing,
    "cancel": scenes.in_cancel,
    "withdraw": scenes.in_withdrawal,
    "lose": scenes.in_loss,
    "restart": scenes.in_a_restart,
    "come back": scenes.in_a_restart_by_policy,
    "input": scenes.amid_input,
    "pause": scenes.around_a_pause,
    "clean": scenes.in_a_sweep,
}


@pytest.fixture
def rig(tmp_path):
    with closing(Rig(tmp_path, max_running=1)) as rig:
        rig.subscribe("early")
        yield rig


def play(rig, scene, traps, *, new_daemon=False):
    for trap in traps:
        rig.serve()
        if new_daemon:  # So that it has no launcher and no warm keeper.
            rig.stop_daemon()
            rig.serve()
        scene(rig, trap)
    violations = check(rig).violations
    assert not violations, "\n".join(map(str, violations))


@pytest.mark.parametrize("phase", dict.fromkeys(phase for phase, _ in STEPS))
def test_a_kill_at_every_step(rig, phase):
    every_trap = [trap for key in STEPS if key[0] == phase for trap in traps(*key)]
    play(rig, SCENES[phase], every_trap, new_daemon=phase == "claim")


def test_a_job_ends_while_its_daemon_stays_dead(rig):
    handed_over = [
        "daemon after tell start",
        "daemon after hear running",
        "daemon after send start",
    ]
    play(rig, scenes.with_a_long_outage, handed_over)


@pytest.mark.parametrize("phase", ["claim", "spawn", "exit"])
def test_all_else_is_killed_at_every_step_of_the_keeper(rig, phase):
    after_each = [trap for trap in traps(phase, "keeper") if " after " in trap]
    play(rig, scenes.behind_a_stopped_keeper, after_each)
