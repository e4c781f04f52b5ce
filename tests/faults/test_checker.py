"""The checker can fail: take a safeguard out of a copy of the product, and it says which.

Each scene is played on the true product too, so that the complaint is known to come from the edit.
"""

import shutil
import signal
import time
from contextlib import closing

import pytest

from tests.harness import alive, until

from . import actors, scenes
from .checker import check
from .features import clean_up, holds, queue_changes, restart_policies, schedules, services
from .features.pauses import Paused
from .features.result_files import Producer
from .features.slow_runs import Dump
from .features.working_leftovers import Worker
from .orders import FOREVER, Order
from .rig import PROJECT, Rig

pytestmark = pytest.mark.slow

CAPTURE = "supervisord_agent/keeper/capture.py"
CLEANER = "supervisord_agent/daemon/cleaner.py"
DOWNLOAD = "client/supervisord_agent_client/_client/downloads.py"
EVENTS = "client/supervisord_agent_client/_client/streams.py"
EXIT_CODES = "supervisord_agent/cli/exit_codes.py"
FOLDER = "supervisord_agent/files/job_folder.py"
HOLD = "supervisord_agent/files/hold.py"
IDLE = "supervisord_agent/idle/survey.py"
INPUT = "supervisord_agent/daemon/api/steering.py"
POLICY = "supervisord_agent/daemon/supervision/results.py"
POLICY_RULES = "supervisord_agent/rules/restarts.py"
KEEPER = "supervisord_agent/keeper/keeper.py"
LIVE_JOB = "supervisord_agent/daemon/supervision/live_job.py"
PAUSE = "supervisord_agent/system/processes.py"
QUEUES = "supervisord_agent/store/queues.py"
READINESS = "supervisord_agent/daemon/supervision/readiness.py"
RESTART = "supervisord_agent/daemon/api/starting.py"
RETENTION = "supervisord_agent/store/retention.py"
SCHEDULES = "supervisord_agent/store/schedules.py"

RENAME = 'os.rename(self.file(".start"), self.file(".running"))'
COPY_BACK = 'self._write(".start", os.pread(descriptor, 1 << 20, 0))'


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


def a_slow_server_is_restarted(rig):
    with scenes.closed_gate(rig) as gate:
        owner = rig.submit(services.restarted("server", 1, service=False, warm_up=str(gate)))
        until(lambda: rig.journal(owner, "readiness"))


def a_service_fails_and_then_exits_cleanly(rig):
    rig.submit(restart_policies.until_cancelled("flapper", failures=1, cancel_in=3))


def a_send_is_repeated(rig):
    scenes.amid_input(rig, "daemon after hear sent")


def a_firing_is_late_and_then_its_schedule_goes(rig):
    until(lambda: time.time() % 1 < 0.5)  # So that the add is answered before the first instant.
    sprung = scenes.spring(rig, "daemon before commit job.started")
    rig.submit([schedules.Timer("timer", firings=1)], client=schedules.client)
    sprung()
    time.sleep(1)  # The next instant passes with no daemon.
    rig.finish()
    time.sleep(1)  # Another passes with no schedule.


def a_file_is_downloaded(rig):
    rig.submit([Producer("producer")])


def jobs_wait_for_holds(rig):
    for ending in ("released", "expired"):
        with actors.connect(rig.home) as sva:
            sva.pause_queue()
        owner = rig.submit([scenes.new_order(rig, ending)])
        until(lambda owner=owner: rig.journal(owner, "accepted"))
        rig.start_chore(holds.holder, ending)
        rig.finish()


def a_sweep_meets_an_old_job_and_a_leftover(rig):
    rig.submit([scenes.new_order(rig, "old")])
    rig.finish()
    stopped = scenes.spring(rig, "client after receive inbox", signal.SIGSTOP)
    rig.submit([scenes.new_order(rig, "with a leftover", pause=f"{FOREVER} &")])
    stopped()  # Or it would end the leftover.
    rig.start_chore(clean_up.sweeper, {"retention": 0})
    rig.finish_chores()


def a_run_is_read_slowly(rig):
    rig.submit([Dump("dump", nap=0.5)])


def a_leftover_works(rig):
    rig.submit([Worker("worker", works_for=1)])


def jobs_are_paused(rig):
    scenes.around_a_pause(rig, "daemon before commit job.paused")
    rig.submit([Paused("past its limit", held=1, options={"timeout": 1})])


def a_queue_shrinks_and_a_job_is_promoted(rig):
    for slots in (2, 1):
        rig.start_chore(queue_changes.resizer, slots)
        rig.finish_chores()
    rig.submit(queue_changes.promoted("last"))


# The edit that must cause each violation: a file, a text in it, and what replaces that text.
EDITS = {
    "double start": (FOLDER, RENAME, f"{RENAME}; {COPY_BACK}"),
    # It skips to the newest event, as a plain subscriber would.
    "missing event": (EVENTS, "page.events", "page.events[-1:]"),
    "needless loss": (FOLDER, "fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)", "pass"),
    "false idle": (IDLE, "running=jobs.running.count", "running=0"),
    "wrong readiness": (READINESS, "log and await log.look(live) is None", "False"),
    "wrong restart": (RESTART, "admission.precheck, new) is None", "admission.precheck, new)"),
    "overlapping restart": (POLICY, 'ending.get("leftover_pids")', "False"),
    "missed restart": (POLICY_RULES, 'job.restart == "always"', "False"),
    "repeated input": (INPUT, "= op.token or wire.new_token()", "= wire.new_token()"),
    "missed firing": (SCHEDULES, "{due[:19]}", "{timestamp()[:19]}"),
    "stray firing": (SCHEDULES, "DELETE FROM schedules", "SELECT 1 FROM schedules"),
    "wrong result files": (FOLDER, 'os.listdir(self.file("artifacts"))', "[]"),
    "wrong download": (DOWNLOAD, "draft.write, data", "draft.write, data[:-1]"),
    "broken hold": (HOLD, "yield until(home) is None", "yield True"),
    "stuck hold": (HOLD, "> timestamp():", '> "":'),
    "early clean-up": (CLEANER, "if each.job_id in in_use:", "if False:"),
    "missed clean-up": (CLEANER, "op.retention is None", "True"),
    "forgotten key": (RETENTION, "KEY_MEMORY = ", "KEY_MEMORY = 0 * "),
    "short run": (CAPTURE, "return self._paced_until > time.monotonic()", "return False"),
    "silent loss": (EXIT_CODES, "job.ok and output_is_missing", "False"),
    "unrecorded loss": (KEEPER, "capture.dropped for", "0 for"),
    "paused under a leftover": (KEEPER, "quiet=quiet", "quiet=None"),
    "broken pause": (PAUSE, "in members() if", "in members()[:1] if"),
    "early time-out": (KEEPER, "self._time_left = NEVER,", "self._time_left = self._deadline,"),
    "wrong pause": (LIVE_JOB, 'await self._note_pause(message.get("paused", False))', "pass"),
    "lost queue change": (QUEUES, "DO UPDATE SET slots = excluded.slots", "DO NOTHING"),
    "too many at once": (QUEUES, "[], _in_force(tx)", "[], Settings(queues={'elastic': 2})"),
    "wrong order": (QUEUES, "SET priority = ?", "SET priority = 0 * ?"),
}

# To save time, edits that do not affect each other share a copy.
MUTANTS = {
    "double start": two_keepers_get_one_start_file,
    "missing event": a_subscriber_comes_late,
    "needless loss": a_new_daemon_meets_a_fresh_claim,
    "false idle": idle_is_asked_under_a_task,
    "wrong readiness, wrong restart": a_slow_server_is_restarted,
    "overlapping restart, missed restart": a_service_fails_and_then_exits_cleanly,
    "repeated input": a_send_is_repeated,
    "missed firing, stray firing": a_firing_is_late_and_then_its_schedule_goes,
    "wrong result files": a_file_is_downloaded,
    "wrong download": a_file_is_downloaded,
    "broken hold": jobs_wait_for_holds,
    "stuck hold": jobs_wait_for_holds,
    "early clean-up": a_sweep_meets_an_old_job_and_a_leftover,
    "missed clean-up": a_sweep_meets_an_old_job_and_a_leftover,
    "forgotten key": a_sweep_meets_an_old_job_and_a_leftover,
    "short run, silent loss, unrecorded loss": a_run_is_read_slowly,
    "paused under a leftover": a_leftover_works,
    "broken pause, early time-out, wrong pause": jobs_are_paused,
    "lost queue change, too many at once, wrong order": a_queue_shrinks_and_a_job_is_promoted,
}


def complaints(root, source, scene):
    root.mkdir()
    with closing(Rig(root, source)) as rig:
        rig.serve()
        scene(rig)
        return check(rig).violations


@pytest.mark.parametrize("scene", dict.fromkeys(MUTANTS.values()))
def test_the_true_product_gets_no_complaint(tmp_path, scene):
    assert complaints(tmp_path / "sound", PROJECT, scene) == []


def test_a_sweep_for_room_may_take_the_first_of_three_attempts(tmp_path):
    def scene(rig):
        with scenes.closed_gate(rig) as gate:
            options = {"retries": 2, "retry_delay": 0.01}
            order = Order("third", failures=2, pause=f"((attempt < 3)) || {gate}", options=options)
            rig.submit([order])
            until(lambda: any(mark.attempt == 3 for mark in order.marks(rig.root)), actors.TIMEOUT)
            rig.start_chore(clean_up.sweeper, {"max_disk": 0})
            rig.finish_chores()
            assert sorted(path.suffix for path in rig.home.path.glob("jobs/*")) == [".2", ".3"]

    assert complaints(tmp_path / "sound", PROJECT, scene) == []


@pytest.mark.parametrize("mutant", MUTANTS)
def test_a_missing_safeguard_is_caught(tmp_path, mutant):
    copy, expected = tmp_path / "copy", set(mutant.split(", "))
    for package in ("supervisord_agent", "client"):
        shutil.copytree(PROJECT / package, copy / package)
    for file, old, new in map(EDITS.get, expected):
        text = (copy / file).read_text()
        assert old in text
        (copy / file).write_text(text.replace(old, new))

    found = complaints(tmp_path / "broken", copy, MUTANTS[mutant])
    assert expected <= {violation.kind for violation in found}
