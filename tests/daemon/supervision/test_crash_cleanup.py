"""The next daemon removes what a kill left in the home, because start files hold secrets."""

import signal

from tests.harness import until


def plant(folder, *names):
    folder.mkdir(parents=True)
    for name in names:
        (folder / name).write_text("SECRET=hunter2")
    return folder


def test_the_next_daemon_clears_stale_start_files_and_nothing_else(box, gate):
    sva, jobs = box.serve(max_running=1), box.home / "jobs"
    running = sva.start(f"{gate}; echo ahead")
    queued, cancelled = sva.start("echo behind"), sva.cancel(sva.start("true").id)
    box.stop_daemon()
    never_accepted = plant(jobs / "j000000000", "command", ".start")
    never_started = plant(jobs / queued.id, "command", ".start")
    withdrawn = plant(jobs / cancelled.id, "command", ".cancelled")
    warm_up = plant(box.home / "rehearsal-1", ".running")
    of_a_replaced_database = plant(jobs / "j111111111", "command", "output")

    box.start_daemon()

    # It sweeps while it serves.
    until(lambda: not any(path.exists() for path in (never_accepted, never_started, warm_up)))
    until(lambda: [path.name for path in withdrawn.iterdir()] == ["command"])
    assert (of_a_replaced_database / "output").exists()
    gate.open()
    assert [sva.wait(job.id).tail for job in (running, queued)] == ["ahead\n", "behind\n"]


def test_only_a_good_stop_in_this_boot_spares_the_next_daemon_its_sweep(box):
    def stop_in_order():
        box.client().run("true")
        box.stop_daemon(signal.SIGTERM)
        return (box.home / "in-order").is_symlink()

    box.start_daemon()
    assert stop_in_order()
    stale = plant(box.home / "jobs/j000000000", ".start")
    box.start_daemon()
    assert stop_in_order()
    assert stale.exists()

    box.start_daemon()
    box.restart_daemon()  # With SIGKILL.
    until(lambda: not stale.exists())

    box.stop_daemon()
    plant(stale, ".start")
    (box.home / "in-order").symlink_to("another boot")
    box.start_daemon()
    until(lambda: not stale.exists())
