"""The command line and the MCP server, with `--host`."""

import json
import os
import re
import subprocess

from supervisord_agent_client.home import Home
from tests.harness import named, printed


def test_run_streams_through_a_cut_link_and_list_takes_several_hosts(box, far, gate):
    script = f"echo $WHERE $ADDED; {gate}; pwd; exit 3"
    run = box.popen("run", "--host", far.host, "--cwd", "~", "--env", "ADDED=yes", script)
    assert run.stdout.readline() == "far yes\n"
    far.wire.cut()
    gate.open()
    assert (run.wait(60), run.stdout.read()) == (3, f"{far.login_home}\n")
    assert not named("ssh")

    listed = box.json("list", "--host", far.host, "--host", far.alias("two"))
    assert [(job["host"], job["command"]) for job in listed] == [("far", script), ("two", script)]
    assert not box.home.exists()

    refused = box.cli("list", "--host=-oProxyCommand=x")
    assert (refused.returncode, "is not a host" in refused.stderr) == (125, True)


def test_idle_status_and_shutdown_start_no_daemon_there(box, far, gate, monkeypatch):
    far.start_daemon()
    with box.client(home=far.home) as there:
        printed(there.start(f"echo begun; {gate}"), "begun")
    assert box.json("status", "--host", far.host)["pid"] == far.daemon.pid
    monkeypatch.setenv("SVA_HOST", far.host)
    assert box.json("shutdown") == {"stopped": True, "pid": far.daemon.pid}
    assert far.daemon.wait(30) == 0

    status = box.cli("status")
    assert status.returncode == 125
    assert re.search("No daemon .*on far", status.stderr)
    busy = box.cli("idle", "--json")
    assert (busy.returncode, json.loads(busy.stdout)["running"]) == (1, 1)
    assert not far.listening()


def test_idle_over_several_hosts_cannot_tell_when_one_is_out_of_reach(box, far):
    far.start_daemon()
    assert box.cli("idle", "--host", far.host).returncode == 0
    for end in os.openpty():  # Opening a terminal counts as input.
        box.cleanup.callback(os.close, end)
    assert f"s ago on {far.host}" in box.cli("idle", "--users", "--host", far.host).stdout
    far.alias("locked", IdentityFile=far.make_key("other"))
    unsure = box.cli("idle", "--host", far.host, "--host", "locked")
    assert (unsure.returncode, "locked refused the login" in unsure.stderr) == (125, True)


def test_the_mcp_servers_shell_runs_there(box, far):
    server = box.popen("mcp", "--host", far.host, stdin=subprocess.PIPE)

    def tell(method, **fields):
        print(json.dumps({"jsonrpc": "2.0", "method": method} | fields), file=server.stdin)
        server.stdin.flush()

    def ask(method, **params):
        tell(method, id=method, params=params)
        return next(m for m in map(json.loads, server.stdout) if m.get("id") == method)["result"]

    me = {"name": "test", "version": "1"}
    ask("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=me)
    tell("notifications/initialized")
    result = ask("tools/call", name="shell", arguments={"command": "echo $WHERE; pwd"})
    assert result["structuredContent"]["tail"] == f"far\n{far.work}\n"
    server.stdin.close()
    assert server.wait(30) == 0
    assert not named("ssh")
    assert not box.listening()


def test_a_far_end_that_fails_is_not_taken_for_a_dropped_link(box, far):
    (Home(far.home).path / "start.lock").mkdir(parents=True)
    failed = box.cli("list", "--host", far.host)
    assert (failed.returncode, "Is a directory" in failed.stderr) == (125, True), failed.stderr
    assert far.wire.logins == 1
