"""Jobs on another machine."""

import asyncio
import os
import pwd
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from supervisord_agent_client import AsyncClient, Client, Invalid, Unavailable, __version__
from supervisord_agent_client.tools import AgentTools
from tests.client.ssh.sshd import log_in, write_script
from tests.client.tools.conftest import round_trips_of_each_tool
from tests.compatibility import releases
from tests.harness import Box, until


def test_a_job_inherits_from_the_remote_login_and_nothing_from_here(box, far, monkeypatch):
    monkeypatch.setenv("ONLY_HERE", "secret")
    far.add_to_profile("umask 027; export RAW=$(printf 'a\\377')")
    (far.work / "sub").mkdir()
    (far.login_home / "mine").mkdir()
    sva = far.client()

    job = sva.run("umask; env; exit 3", wait=None, extra_env={"ADDED": "yes"})
    umask, *variables = sva.read(job.id).splitlines()
    assert (job.exit_code, job.cwd, umask) == (3, str(far.work), b"0027")
    assert {b"WHERE=far", b"ADDED=yes", b"RAW=a\xff", f"PATH={os.defpath}".encode()} < {*variables}
    assert not [line for line in variables if line.startswith((b"ONLY_HERE", b"SVA_SSH"))]

    for cwd, meant in {
        "sub": far.work / "sub",
        "~": far.login_home,
        "~/mine": far.login_home / "mine",
        "/": "/",
    }.items():
        assert sva.run("pwd", cwd=cwd, wait=None).tail == f"{meant}\n"
    with pytest.raises(Invalid, match="whole path"):
        sva.run("pwd", cwd=f"~{pwd.getpwuid(os.getuid()).pw_name}")
    whole = sva.run("echo $WHERE$A; umask", env={"A": "1"}, umask=0o77, wait=None)
    assert whole.tail == "1\n0077\n"

    task = sva.run("echo $WHERE$ONLY_HERE | tee made", wait=None, artifacts="made")
    assert sva.download(task.id, "made", "fetched").read_text() == "far\n"
    assert (box.work / "fetched").exists()
    assert sva.wait(sva.restart(task.id).id).tail == "far\n"
    assert sva.add_schedule("yearly", "0 0 1 1 *", "true").cwd == str(far.work)

    assert sva.status().home == str(far.home)
    assert far.wire.logins == 1
    assert not box.home.exists()


async def test_the_async_client_follows_sva_host_through_a_jump_host(box, far, monkeypatch):
    monkeypatch.setenv("SVA_HOST", far.alias("inner", ProxyJump=far.alias("gateway")))
    async with AsyncClient() as sva:
        events = sva.events()
        jobs = await asyncio.gather(*(sva.run(f"echo $WHERE {n}", wait=None) for n in range(3)))
        assert [job.tail for job in jobs] == ["far 0\n", "far 1\n", "far 2\n"]
        assert (await anext(events)).job.id in {job.id for job in jobs}
        big = await sva.start("head -c 3000000 /dev/zero")
        assert sum([len(chunk) async for chunk in sva.follow(big.id)]) == 3_000_000
        await events.aclose()
    assert (sva.host, far.wire.logins) == ("inner", 2)
    with Client(host=False) as here:
        assert (here.host, here.daemon_listens()) == (None, False)


def test_home_is_a_folder_there_whatever_its_name(box, far):
    # A long path would get an alias, and the sockets would never see the name.
    short = box.cleanup.enter_context(TemporaryDirectory(dir="/tmp"))
    far.home = Path(short, "a b:[c]%d${E}\\")
    (far.login_home / "link").symlink_to(far.home)
    assert far.client(home="~/link").run("true", wait=None).dir.startswith(f"{far.home}/jobs/")


def test_only_autostart_starts_a_daemon_there(far):
    sva, passive = far.client(), far.client(autostart=False, patience=2)
    assert (sva.daemon_listens(), sva.shutdown()) == (False, None)
    log_in(passive)
    with pytest.raises(Unavailable, match=f"No daemon answered in {far.home} on far"):
        passive.list()
    assert not far.home.exists()

    pid = sva.status().pid
    assert passive.daemon_listens()
    assert passive.shutdown().pid == pid
    until(lambda: not sva.daemon_listens())

    far.config.write_text("max_running = 'many'")
    with pytest.raises(Unavailable, match=r"On far: The daemon could not start.*max_running"):
        sva.status()


def test_sva_is_found_where_ssh_finds_it_though_the_profile_replaces_the_path(far):
    elsewhere = far.root / "opt"
    write_script(elsewhere / "sva", far.sva.read_text())
    far.sva.unlink()
    port = far.start_sshd(SetEnv=f"HOME={far.login_home} SHELL=/bin/sh PATH={elsewhere}:/bin")
    assert not far.client(host=far.alias("other", Port=port)).daemon_listens()


def test_a_command_acts_on_the_exact_home_there_and_needs_no_forwarding(box, far):
    far.add_to_profile("echo chatter; export SVA_HOST=no..where")
    host = far.alias("strict", Port=far.start_sshd(DisableForwarding="yes"))
    there = ["--host", host, "--home", "$(a) 'b'; c"]
    ran = box.cli("shutdown", *there)
    assert (ran.returncode, ran.stderr, ran.stdout) == (0, "", "No daemon is running on strict.\n")
    unsure = box.cli("idle", *there)
    assert unsure.returncode == 125
    assert f"On strict: Cannot tell whether {far.work}/$(a) 'b'; c is idle" in unsure.stderr


async def test_a_session_and_its_secrets_are_those_of_the_host(far):
    far.add_to_profile("export FAR_TOKEN=ghp_4f9A7c1d2e3")
    (far.login_home / ".bashrc").write_text("tool() { echo $1 $PWD $FAR_TOKEN; }")
    async with AsyncClient(host=far.host) as client:
        await AgentTools(client, session=True).call("shell", {"command": "cd /; A=1"})
        result = await AgentTools(client, session=True).call("shell", {"command": "tool $A"})
    assert result.structured["tail"] == "1 / [masked $FAR_TOKEN]\n"


async def test_each_tool_waits_for_one_round_trip(far):
    async with AsyncClient(host=far.host) as client:
        assert set((await round_trips_of_each_tool(client)).values()) == {1}


@pytest.mark.usefixtures("bubblewrap_works")
async def test_the_tools_workspace_is_the_login_directory(far):
    async with AsyncClient(host=far.host) as client:
        tools = AgentTools(client, sandbox="workspace", shell_wait=40)
        result = await tools.call("shell", {"command": f"touch {far.work}/made", "cwd": "/"})
    assert (result.job.exit_code, result.job.workspace) == (0, str(far.work))
    assert (far.work / "made").exists()


def test_a_login_replaces_an_older_daemon_unless_autostart_is_off(far):
    old = releases.unpack("0.3.0", far.root / "old")
    Box.start_daemon(far, old | {"SVA_HOME": str(far.home), "SVA_CONFIG": str(far.config)})
    assert far.client(autostart=False).status().version == "0.3.0"
    sva = far.client()
    assert sva.daemon_listens()  # So the session is open before it needs a daemon.
    assert sva.status().version == __version__
