"""Using a box's daemon through its relay."""

import json
import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import islice

import pytest

from supervisord_agent.idle.boxes import open_boxes
from supervisord_agent_client import AsyncClient, Client, Invalid, KeySealed, NotFound, Unavailable
from supervisord_agent_client._remote.tunnel import Question
from tests.boxes.routes import MID_REPLY, Cut, Wire
from tests.client.tools.conftest import round_trips_of_each_tool
from tests.harness import SVA, pause, printed, until
from tests.idle.test_users import SERVER


def test_jobs_work_as_they_do_locally_whatever_their_size(box, site, gate):
    (there := box.root / "there").mkdir()
    relay_env = os.environ | {"ONLY_THERE": "yes", "SVA_NATS": site.servers.url("one")}
    far = site.start_control(cwd=there, env=relay_env)  # The relay starts the daemon.
    events = far.events()
    job = far.run('echo "$PWD $ONLY_THERE ${SVA_NATS-unset}"; exit 3', key="k")
    assert (job.exit_code, job.tail) == (3, f"{there} yes unset\n")
    assert [event.type for event in islice(events, 2)] == ["job.started", "job.finished"]
    events.close()
    assert far.pick_up("k").id == job.id
    assert far.inbox() == []
    assert far.daemon_listens()
    with pytest.raises(NotFound):
        far.get("nothing")

    # Each of these is larger than a NATS message.
    data = os.urandom(1_500_000)
    padding = {f"PAD{n}": "\x01" * 100_000 for n in range(3)}
    job = far.start('tee "$SVA_ARTIFACTS/copy"', stdin=True, extra_env=padding)
    far.send(job.id, data, eof=True)
    assert b"".join(far.follow(job.id)) == data
    assert far.download(far.wait(job.id).id, "copy", box.work).read_bytes() == data
    assert far.read(job.id, limit=4 << 20) == data

    host = f"--host={site.fleet.host('one')}"
    unfinished = box.cli("run", host, "--wait=0.1", f"{gate}")
    assert "--host 'nats://harness:***@127.0.0.1" in unfinished.stderr
    busy = box.json("idle", host)["reasons"]
    assert busy[0].startswith("1 job running")
    assert busy[0].endswith(f" on nats://harness:***@{site.servers.place}/one")
    assert box.json("shutdown", host)["stopped"]
    gate.open()
    assert far.wait(far.list()[0].id).ok


def test_boxes_are_held_all_together_or_not_at_all(box, sva, site):
    far, host = site.start_control(), f"--host={site.fleet.host('one')}"
    assert box.cli("idle", host, f"--host={site.fleet.host('two')}", "--hold=1h").returncode == 125
    assert far.idle().held_until is None
    assert box.json("idle", host, "--hold=1h")["held_until"] == far.idle().held_until is not None
    assert box.cli("idle", host, "--release").returncode == 0
    assert far.idle().held_until is None


def test_a_box_that_has_answered_sva_idle_is_waited_for_while_its_relay_restarts(sva, site):
    site.start_control()
    question = Question(strict=False, quiet=0, users=False)
    with open_boxes([site.fleet.host("one")], [None]) as (far,), ThreadPoolExecutor() as pool:
        assert far.ask(question).idle
        site.stop_relay()
        until(lambda: site.servers.use(_is_absent))
        asking_again = pool.submit(far.ask, question)
        site.start_control()
        assert asking_again.result().idle


def test_people_on_a_box_keep_it_busy(box, sva, site):
    def connections():
        reasons = box.json("idle", f"--host={site.fleet.host('one')}", "--users")["reasons"]
        return [each.partition(" on nats:")[0] for each in reasons if "input on" not in each]

    site.start_control()
    web = sva.start([sys.executable, "-c", SERVER], service=True, name="web")
    port = int(printed(web, "listening").split()[0])
    with socket.create_connection(("127.0.0.1", port)):
        printed(web, "accepted 1")
        assert connections() == [f"1 connection to port {port} of service {web.id} (web)"]
    assert connections() == []


async def test_the_mcp_server_works_on_a_box(box, bare_site):
    # Imported late, to keep other workers light.
    from mcp import ClientSession, StdioServerParameters, stdio_client

    site = bare_site.serve()
    site.start_control(cwd="/")
    arguments = [*SVA[1:], "mcp", "--host", site.fleet.host("one")]
    server = StdioServerParameters(command=SVA[0], args=arguments, env=dict(os.environ))
    async with stdio_client(server, subprocess.DEVNULL) as pipes, ClientSession(*pipes) as mcp:
        await mcp.initialize()
        result = await mcp.call_tool("shell", {"command": "echo in $PWD."})
    assert "in /." in result.content[0].text


def test_a_wait_outlives_the_daemon_the_server_and_the_relay(box, sva, site, gate):
    far = site.start_control()
    with ThreadPoolExecutor() as pool:
        try:
            waiting = pool.submit(far.run, f"echo once >> starts; {gate}; exit 7", wait=None)
            until((box.work / "starts").exists)
            events = far.events(0)
            assert next(events).type == "job.started"
            box.stop_daemon()  # The relay starts the next.
            assert far.status().pid != box.daemon.pid
            site.server.kill()
            site.server.start()
            site.stop_relay()
            site.start_control()
        finally:
            gate.open()
        assert waiting.result().exit_code == 7
    assert next(events).type == "job.finished"
    assert (box.work / "starts").read_text() == "once\n"


def test_an_absent_box_is_told_from_a_silent_one_and_a_key_settles_what_happened(box, sva, site):
    far = site.client(patience=4)
    with pytest.raises(Unavailable, match=r"box one is not connected.*The job was not sent"):
        far.run("true")
    site.start_control()
    assert far.run("true").ok
    assert far.inbox() == []

    # A frozen box is still connected, and may carry out what it was sent when it wakes.
    hasty = site.client(patience=10)
    hasty.environment()
    pause(site.relay.pid)
    with pytest.raises(Unavailable, match=r"The box one does not answer") as late:
        hasty.start("touch late")
    assert (late.value.box, late.value.may_have_arrived) == ("silent", True)
    site.relay.send_signal(signal.SIGCONT)
    arrived = far.pick_up(late.value.key, wait=None, seal=True)
    assert (box.work / "late").exists() == (arrived is not None)

    site.stop_relay()
    until(lambda: site.servers.use(_is_absent))
    with pytest.raises(Unavailable, match="box one is not connected") as unsent:
        site.client().run("touch ran")
    assert (unsent.value.box, unsent.value.may_have_arrived) == ("absent", False)
    site.start_control()
    assert far.pick_up(unsent.value.key, seal=True) is None
    with pytest.raises(KeySealed):
        far.run("touch ran", key=unsent.value.key)
    with pytest.raises(Invalid, match="one home"):
        site.client(home="/elsewhere")


def test_a_relays_restart_fails_no_call_of_an_old_client_or_a_new_one(box, sva, site):
    old = site.start_control()
    old.status()
    site.stop_relay()
    until(lambda: site.servers.use(_is_absent))
    with ThreadPoolExecutor() as pool:
        clients = old, site.client(patience=120)
        calls = [pool.submit(each.run, "echo once >> ran", None) for each in clients]
        site.start_control()
        assert all(call.result().ok for call in calls)
    assert (box.work / "ran").read_text() == "once\n" * 2


def test_a_call_wakes_an_absent_box_and_ends_its_hold(box, sva, site):
    assert site.start_control().idle(hold="1h").held_until
    site.stop_relay()
    wakes = []
    far = site.client(wake=lambda: wakes.append(site.start_relay("--control")))
    assert (far.run("true", wait=None).ok, len(wakes)) == (True, 1)


def test_a_first_connection_that_is_cut_in_the_greeting_is_tried_again(sva, site):
    site.start_control()
    cuts = []
    with closing(Wire(site.server.port)) as cable:
        cable.cut = Cut(MID_REPLY, is_due=lambda: True, when_made=lambda: cuts.append(1))
        with Client(host=f"{site.servers.url(server=cable)}/one") as client:
            assert client.run("true", None).ok
    assert cuts


@pytest.mark.slow
def test_a_new_client_with_wake_waits_for_a_server_that_is_down(sva, site):
    site.start_control()
    site.server.kill()
    with pytest.raises(Unavailable, match=r"did not answer for 4 s.*Cannot connect") as caught:
        site.client(wake=pytest.fail, patience=4).status()
    assert caught.value.box is None


def test_files_need_control(box, sva, site):
    site.start_relay()
    until(site.fleet.boxes)
    with pytest.raises(Unavailable, match="--control"):
        site.client(patience=4).write_file("made", b"")
    site.stop_relay()
    far, data = site.start_control(), os.urandom(5_000_000)
    far.write_file("made", data)
    assert far.read_file("made") == (box.work / "made").read_bytes() == data


async def _is_absent(connection):
    inbox = await connection.nats.subscribe("sva.replies.one.probe")
    await connection.nats.publish("sva.control.one", reply=inbox.subject)
    try:
        return (await inbox.next_msg()).headers.get("Status") == "503"
    except TimeoutError:
        return False


def test_any_client_can_follow_the_documented_messages(sva, site):
    site.start_control()

    async def converse(connection):
        inbox = await connection.nats.subscribe("sva.replies.one.mine")

        async def send(subject, number, kind, data=b""):
            headers = {"Sva-Number": str(number), "Sva-Kind": kind}
            await connection.nats.publish(subject, data, inbox.subject, headers)

        async def receive():
            message = await inbox.next_msg(30)
            return message.headers["Sva-Number"], message.headers["Sva-Kind"], message.data.decode()

        await send("sva.control.one", 1, "open")
        number, kind, address = await receive()
        assert (number, kind) == ("1", "open")
        await send(address, 2, "part", b'{"v": 1, "id": 7, ')
        await send(address, 3, "frame", b'"request": {"op": "of_next_year"}}')
        number, kind, reply = await receive()
        assert (number, kind, json.loads(reply)["id"]) == ("2", "frame", 7)
        assert "Bad request" in reply  # From the daemon: the relay reads no request.
        await send(address, 5, "ping")
        assert await receive() == ("3", "close", "A message was lost on the way.")

    site.servers.use(converse)


async def test_each_tool_waits_for_one_round_trip(box, site):
    site.start_control(env=os.environ | {"HOME": str(box.work)})
    async with AsyncClient(host=site.fleet.host("one")) as client:
        assert set((await round_trips_of_each_tool(client)).values()) == {1}
