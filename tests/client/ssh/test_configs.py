"""Users' ssh settings and profiles, and every way in which a login can fail."""

import os
import shutil
import socket
import subprocess

import psutil
import pytest

from supervisord_agent_client import Client, Invalid, Unavailable, __version__
from tests.client.ssh.sshd import LOOPBACK, write_script
from tests.harness import named, until


def listeners(pid):
    sockets = psutil.Process(pid).net_connections("unix")
    return {connection.laddr for connection in sockets}


def test_settings_meant_for_people_and_a_chatty_login_do_no_harm(far):
    banner = far.root / "banner"
    banner.write_text("Permission denied (unless you work here).\n")
    (far.login_home / ".bashrc").write_text("echo from bashrc")
    far.add_to_profile("read answer; echo oops >&2; head -c 200000 /dev/zero; printf '{\\377'")
    with socket.create_server((LOOPBACK, 0)) as taken:
        host = far.alias(
            "cosy",
            Port=far.start_sshd(Banner=banner),
            ControlMaster="auto",
            ControlPath=far.root / "m",
            ControlPersist="10m",
            RemoteCommand="tmux attach",
            RequestTTY="force",
            SessionType="none",
            StdinNull="yes",
            ForkAfterAuthentication="yes",
            LogLevel="DEBUG3",
            PermitLocalCommand="yes",
            LocalCommand="echo hello",
            LocalForward=f"{taken.getsockname()[1]} {LOOPBACK}:{far.wire.port}",
            ExitOnForwardFailure="yes",
        )
        with far.client(host=host) as sva:
            assert sva.run("echo $WHERE", wait=None).tail == "far\n"
    assert not named("ssh")


def test_an_open_master_is_used_left_as_found_and_passed_over_when_silent(box, far):
    control, theirs = far.root / "m%", far.root / "theirs"
    host = far.alias(
        "shared",
        ControlMaster="auto",
        ControlPath=f"{control}%",
        LocalForward=f"{theirs} {far.home}/control.sock",
    )
    master = box.cleanup.enter_context(subprocess.Popen(["ssh", "-N", host]))
    box.cleanup.callback(master.kill)
    until(control.exists)
    found = listeners(master.pid)

    with far.client(host=host) as sva:
        job = sva.run("echo $WHERE", wait=None)
        assert (job.tail, far.wire.logins) == ("far\n", 1)
    assert listeners(master.pid) == found
    with socket.socket(socket.AF_UNIX) as probe:
        probe.connect(str(theirs))
        assert probe.recv(1)

    sva = far.client(host=host, patience=20)
    sva.status()
    far.wire.silence()
    assert sva.get(job.id).ok
    assert (far.wire.logins, master.poll()) == (2, None)


def failure(far, host=None):
    # `patience` is far above the test's time-out, so each failure must be reported at once.
    with far.client(host=host or far.host, patience="1h") as sva:
        with pytest.raises(Unavailable) as caught:
            sva.run("true", key="k")
        assert not named("ssh")
    assert caught.value.key == "k"
    return str(caught.value)


def test_each_way_that_ssh_fails_is_named(far, monkeypatch):
    far.alias("locked", IdentityFile=far.make_key("other"))
    assert "locked refused the login" in failure(far, "locked")
    assert far.wire.logins == 1  # Another try could get the user banned.
    assert "inner refused the login" in failure(far, far.alias("inner", ProxyJump="locked"))

    far.alias("stranger", UserKnownHostsFile="/dev/null")
    assert "host key of stranger is unknown" in failure(far, "stranger")
    # No resolver sends out a query for a name with an empty label.
    assert "The host no..where is unknown" in failure(far, "no..where")
    with socket.socket() as closed:
        closed.bind((LOOPBACK, 0))
        far.alias("down", Port=closed.getsockname()[1])
        assert "Cannot connect to down" in failure(far, "down")
    assert "The link to rude dropped" in failure(far, far.alias("rude", ProxyCommand="false"))

    far.alias("typo", Prot=22)
    assert "ssh refuses its settings" in failure(far, "typo")
    monkeypatch.setenv("PATH", str(far.work))
    assert "Install OpenSSH's client" in failure(far)


def test_a_host_that_forbids_forwarding_works(far):
    host = far.alias("strict", Port=far.start_sshd(DisableForwarding="yes"))
    assert far.client(host=host).run("echo $WHERE", wait=None).tail == "far\n"


def test_an_older_client_is_told_to_upgrade(box):
    refused = box.cli("remote", input="")  # As 0.3.0 runs it. It shows the last line of stderr.
    assert refused.returncode == 125
    assert f"has sva {__version__}. Upgrade the client" in refused.stderr.splitlines()[-1]


def test_each_way_that_the_other_side_fails_is_named(far):
    write_script(far.sva, 'echo "sva: Got unexpected extra argument ($2)" >&2; exit 125')
    assert f"on far is too old for this client, which is version {__version__}" in failure(far)
    far.sva.unlink()
    assert "sva is not installed on far" in failure(far)
    far.add_to_profile(r"printf 'go \033[31maway\n' >&2; exit 9")
    message = failure(far)
    assert "ended with code 9" in message
    assert "away" in message
    assert message.isprintable()


def test_a_login_that_hangs_times_out(far):
    sva = far.client(host=far.alias("stuck", ProxyCommand="sleep 300"), autostart=False, patience=2)
    with pytest.raises(Unavailable, match=r"stuck was out of reach for 2 s\. The login hangs"):
        sva.list()


@pytest.mark.parametrize(
    "host",
    ["-oProxyCommand=x", "-V", "me@-V", "ssh://-V", "", "a b", "a\n", "a\0", "`x`", "a;x", 7, True],
)
def test_what_is_no_host_never_reaches_ssh(host):
    with pytest.raises(Invalid, match="is not a host"):
        Client(host=host)


def test_a_host_is_given_in_any_form_that_ssh_takes(far):
    far.alias(LOOPBACK, Port=1)
    user = far.root.owner()
    assert not far.client(host=f"ssh://{user}@{LOOPBACK}:{far.wire.port}").daemon_listens()


def test_ssh_with_a_key_and_a_config_of_its_own_is_a_via(box, far):
    config = far.root / "own_config"
    config.write_text(far.ssh_config.read_text().replace(f"IdentityFile {far.key}", ""))
    ssh = shutil.which("ssh", path=os.defpath)
    sva = box.client(
        autostart=True, via=[ssh, "-F", config, "-i", far.key, far.host], home=far.home
    )
    # This is no login, so the profile is not read.
    assert (
        sva.run("echo $PWD ${WHERE-unset}", cwd="~", wait=None).tail == f"{far.login_home} unset\n"
    )
    sva.write_file("~/made", data := os.urandom(1_000_000))
    assert far.client().read_file("~/made") == data


def gateway(far, script):
    """A host whose forced command runs `script`, and then enters a box that has no SHELL."""
    enter = f'exec env -i HOME={far.login_home} PATH={os.defpath} sh -c "$SSH_ORIGINAL_COMMAND"'
    write_script(far.root / "enter", f"{script}\n{enter}")
    return far.alias("gateway", Port=far.start_sshd(ForceCommand=far.root / "enter"))


def test_a_gateway_that_sets_no_shell_gives_jobs_the_profile_of_sh(far):
    assert far.client(host=gateway(far, "")).run("echo $WHERE", wait=None).tail == "far\n"


@pytest.mark.parametrize("code", [0, 1, 125, 127])
def test_a_box_that_its_gateway_cannot_enter_is_absent_and_can_be_woken(far, code):
    (paused := far.root / "paused").touch()
    host = gateway(far, f"if [ -e {paused} ]; then echo It is paused >&2; exit {code}; fi")
    with pytest.raises(Unavailable, match=f"code {code}.*It is paused") as caught:
        far.client(host=host).daemon_listens()
    assert caught.value.box == "absent"
    assert not far.client(host=host, wake=paused.unlink).daemon_listens()
