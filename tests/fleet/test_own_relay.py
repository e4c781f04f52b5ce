"""The relay that `sva daemon --relay` runs."""

import os
import shutil
import signal
import stat
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from supervisord_agent_client import Client, Unavailable
from tests.daemon.test_pid_one import Container
from tests.harness import SVA, alive, kill, our_processes, printed, until
from tests.sandboxes import usable

FLAGS = ["--relay", "--box=one", "--control"]


def relays():
    found = []
    for process in our_processes():
        with suppress(psutil.Error):
            if "--remembered" in process.cmdline():
                found.append(process.pid)
    return found


def reach(site):
    def answers():
        with Client(host=site.fleet.host("one"), patience=5) as client, suppress(Unavailable):
            return client.status()

    until(answers)
    return site.client()


@pytest.fixture
def site(site, box):
    yield site
    site.clients.close()
    if relays():  # Or they would start the daemon again.
        box.cli("daemon", "--detach", "--no-relay")
        until(lambda: not relays())


def detach(box, site, *flags, **options):
    env = os.environ | {"SVA_NATS": site.servers.url("one"), "FROM_THE_IMAGE": "yes"}
    done = box.cli("daemon", "--detach", *FLAGS, *flags, env=env, **options)
    assert done.returncode == 0, done.stderr
    return reach(site)


def test_jobs_keep_their_surroundings_and_no_secret_through_any_death(box, sva, site):
    (there := box.work / "there").mkdir()
    far = detach(box, site, cwd=there, umask=0o027)  # It takes over from a daemon with no relay.

    def check():
        job = far.run('echo "$PWD $FROM_THE_IMAGE $(umask)"; env | grep ^SVA_ | cut -d= -f1')
        first, *names = job.tail.splitlines()
        assert first == f"{there} yes 0027"
        assert not [name for name in names if name.startswith(("SVA_NATS", "SVA_RELAY", "SVA_SE"))]
        (relay,) = relays()
        for pid in (relay, far.status().pid):
            shown = b"".join(Path(f"/proc/{pid}/{f}").read_bytes() for f in ("cmdline", "environ"))
            assert site.servers.password("one")[-58:].encode() not in shown
        return relay

    relay = check()
    assert stat.S_IMODE((box.home / "relay-settings.json").stat().st_mode) == 0o600
    kill(far.status().pid)
    assert check() == relay
    assert box.json("shutdown", f"--host={site.fleet.host('one')}")["stopped"]
    assert check() == relay

    kill(relay)  # The daemon that serves now did not start it.
    far = reach(site)
    relay = check()

    daemon = far.status().pid
    os.kill(daemon, signal.SIGSTOP)
    kill(relay)
    kill(daemon)
    assert box.cli("run", "true").returncode == 0  # As an exec in a box that was started anew.
    far = reach(site)
    check()


def test_new_options_replace_the_relay_and_no_relay_ends_it(box, site):
    detach(box, site)
    (old,) = relays()
    detach(box, site, "--tails")
    until(lambda: not alive(old))
    assert reach(site).run("echo shown").ok
    until(lambda: [each for each in site.servers.stream() if each["job"].get("tail") == "shown\n"])
    assert box.cli("daemon", "--detach", "--no-relay").returncode == 0
    until(lambda: not relays())
    assert not (box.home / "relay-settings.json").exists()


def test_it_waits_for_a_relay_that_the_user_started(box, sva, site):
    site.start_control()
    detach(box, site)
    until(lambda: "This one waits" in box.logs())
    site.stop_relay()
    assert reach(site).run("true").ok


def test_a_container_sends_its_jobs_last_events_before_it_ends(box, site):
    container = Container(box, *FLAGS, f"--nats={site.servers.url('one')}")
    job = reach(site).start("echo up; sleep 99")
    site.clients.close()
    printed(job, "up")
    assert not [word for word in container.pid_one.cmdline() if "nats://" in word]
    assert container.stop() == 0
    last = site.servers.stream()[-1]
    assert (last["type"], last["job"]["state"]) == ("job.finished", "cancelled")
    assert site.fleet.boxes()[0].idle.running == 0


def test_term_stops_the_relay_too_once_it_has_sent_what_is_left(box, site):
    box.daemon = box.popen("daemon", *FLAGS, f"--nats={site.servers.url('one')}")
    reach(site)
    site.clients.close()
    (relay,) = relays()
    os.kill(relay, signal.SIGSTOP)
    for _ in range(3):
        box.client().run("true")
    os.kill(relay, signal.SIGTERM)
    box.daemon.terminate()
    os.kill(relay, signal.SIGCONT)
    assert box.daemon.wait(30) == 0
    assert (relays(), box.listening(), len(site.servers.stream())) == ([], False, 6)


def test_a_copy_of_the_home_starts_no_twin(box, site):
    detach(box, site)
    copy = shutil.copytree(box.home, box.root / "copy", ignore=shutil.ignore_patterns("*.sock"))
    with Client(home=copy) as backup:
        (trouble,) = until(lambda: backup.status().troubles)
        backup.shutdown()
    assert "another path" in trouble.cause
    assert len(relays()) == 1


def test_a_relay_that_was_set_up_in_a_sandbox_does_not_start_outside_it(box, site):
    command = [*usable(["setpriv", "--no-new-privs"]), *SVA, "daemon", *FLAGS]
    with subprocess.Popen([*command, f"--nats={site.servers.url('one')}"]) as confined:
        until(site.fleet.boxes)
        confined.terminate()
    sva = box.serve()
    (trouble,) = until(lambda: sva.status().troubles)
    assert ("sandbox" in trouble.cause, relays()) == (True, [])


def test_a_relay_that_keeps_failing_is_a_trouble(box, site):
    shutil.copy(site.servers.folder / "passwords/one", "password")
    url = f"nats://one@{site.servers.place}?password_file=password"
    far = detach(box, site, f"--nats={url}")
    os.rename("password", "away")
    kill(*relays())
    until(lambda: "Cannot use" in box.logs())
    assert [each.what for each in box.client().status().troubles] == ["keep the relay up"]
    os.rename("away", "password")
    far = reach(site)
    until(lambda: not far.status().troubles)


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--box=one"], "Give --relay too"),
        (["--relay", "--box=one"], "needs --nats"),
        ([*FLAGS, "--nats=nats://one@127.0.0.1:1?password_file=gone"], "No such file"),
        ([*FLAGS, "--nats=nats://127.0.0.1:1"], "already serves"),
    ],
)
def test_a_refused_command_leaves_no_settings(box, sva, flags, complaint):
    refused = box.cli("daemon", *flags)
    assert (refused.returncode, complaint in refused.stderr) == (125, True)
    assert not (box.home / "relay-settings.json").exists()
