"""Boxes that come and go while the servers run."""

import asyncio
import json
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from supervisord_agent.remote.server_config import streams_of
from supervisord_agent_client import Invalid, Unavailable
from supervisord_agent_client._remote.nats.accounts import new_signing_key
from supervisord_agent_client._remote.nats.address import parse
from supervisord_agent_client._remote.nats.connection import connected
from supervisord_agent_client._remote.tunnel import Refused
from supervisord_agent_client.fleet import Fleet
from tests.compatibility.releases import unpack
from tests.harness import SVA, until

from .servers import Server, free_ports


def use(url, act):
    async def run():
        async with connected(parse(url, with_box=False)) as connection:
            return await act(connection)

    return asyncio.run(run())


def is_let_in(url, server=None):
    if server:
        url = f"{url.rpartition('@')[0]}@127.0.0.1:{server.port}"
    while True:
        try:
            use(url, lambda connection: connection.nats.flush())
        except Refused:
            return False
        except Unavailable as error:
            # A hang-up can overtake a refusal, and a server that catches up drops whom it let in.
            if "hung up" not in str(error) and "was lost" not in str(error):
                raise
        else:
            return True


def test_a_box_is_added_and_removed_while_another_stays_connected(box, sva, site):
    login = site.fleet.add_box("new")
    (box.work / "new.creds").write_text(login.creds)
    assert is_let_in(f"nats://{site.servers.place}?creds=new.creds")
    assert "eyJ" not in repr(login)
    relay = box.popen("relay", "--box=new", "--control", env=os.environ | {"SVA_NATS": login.url})
    until(site.fleet.boxes)
    with site.fleet.client("new") as far:
        assert far.run("true").ok
        until(lambda: len(site.servers.stream()) == 2)

        async def as_box_two(connection):
            assert await asyncio.to_thread(site.fleet.remove_box, "new")
            await connection.jetstream.publish("sva.events.two", b'{"box": "two"}')

        site.servers.use(as_box_two, user="two")
    with site.fleet.client("new", patience=4) as far, pytest.raises(Unavailable):
        far.run("true")
    assert [event["box"] for event in site.servers.stream()] == ["new", "new", "two"]
    assert site.fleet.boxes() == []
    assert not site.fleet.remove_box("new")
    relay.kill()


def test_old_credentials_stay_void_through_a_new_box_of_that_name_and_a_restart(box, site):
    old, kept = site.fleet.add_box("again"), site.fleet.add_box("kept")
    site.fleet.remove_box("again")
    new = site.fleet.add_box("again")
    site.fleet.remove_box("two")  # The configuration still lists it.
    for _ in range(2):
        urls = (old.url, new.url, kept.url, site.servers.url("two"))
        assert list(map(is_let_in, urls)) == [False, True, True, False]
        use(new.url, lambda connection: connection.jetstream.publish("sva.events.again"))
        assert box.cli("fleet", "config", site.servers.folder).returncode == 0
        site.server.kill()
        site.server.start()


def test_boxes_are_added_at_once_and_adding_twice_gives_the_same_login(site):
    def add(name):
        with Fleet(site.servers.url(), signing_key=site.servers.signing_key) as fleet:
            return fleet.add_box(name)

    site.fleet.remove_box("b0")
    with ThreadPoolExecutor(8) as pool:
        logins = set(pool.map(add, [f"b{number // 2}" for number in range(16)]))
    assert len(logins) == 8
    assert all(is_let_in(login.url) for login in logins)
    assert site.fleet.add_box("one").creds == (site.servers.folder / "passwords/one").read_text()


def test_a_cluster_drops_a_box_everywhere_and_a_server_that_was_down_catches_up(bare_site):
    site = bare_site.serve(count=3)
    first, second, late = site.servers.all
    gone = site.fleet.add_box("gone")
    assert all(is_let_in(gone.url, server) for server in site.servers.all)
    late.kill()

    async def be_dropped(connection):
        await asyncio.to_thread(site.fleet.remove_box, "gone")
        await asyncio.wait_for(connection.nats.closing.wait(), 30)

    use(gone.url, be_dropped)
    assert not any(is_let_in(gone.url, server) for server in (first, second))
    new = site.fleet.add_box("new")
    late.start()
    until(lambda: is_let_in(new.url, late) and not is_let_in(gone.url, late), 60)
    assert not any(is_let_in(gone.url, server) for server in site.servers.all)


def test_only_the_signing_key_adds_a_box(box, site):
    (box.work / "other.key").write_text(new_signing_key())
    for key, error, complaint in [
        (None, Invalid, "Give signing_key="),
        ("other.key", Unavailable, "signing key must be this fleet's own"),
        ("missing", Invalid, "No such file"),
        (box.config, Invalid, "something else"),
        (site.servers.folder / "passwords/harness", Invalid, "something else"),
    ]:
        with pytest.raises(error, match=complaint), Fleet(site.servers.url(), signing_key=key) as f:
            f.add_box("new")
    for name in ("harness", "$SYS", "a.b", ""):
        for change in (site.fleet.add_box, site.fleet.remove_box):
            with pytest.raises(Invalid, match="name"):
                change(name)
    with pytest.raises(Unavailable, match="no responders"):
        site.servers.use(lambda connection: connection.nats.request("$SYS.REQ.CLAIMS.UPDATE"))

    # The key can live elsewhere, and no new one takes its place.
    site.servers.signing_key.rename("moved.key")
    assert "Cannot read the signing key" in box.cli("fleet", "config", site.servers.folder).stderr
    env = os.environ | {"SVA_NATS": site.servers.url(), "SVA_SIGNING_KEY": "moved.key"}
    url = box.cli("fleet", "add", "new", env=env).stdout.strip()
    assert is_let_in(url)
    assert json.loads(box.cli("fleet", "add", "new", "--json", env=env).stdout)["url"] == url
    assert "Removed" in box.cli("fleet", "remove", "new", env=env).stdout
    assert not is_let_in(url)


def test_a_deleted_password_file_is_replaced_by_another(box, site):
    site.servers.use(lambda connection: connection.jetstream.publish("sva.events.one", b"1"))
    old = [site.servers.url(user) for user in ("harness", "one")]
    for user in ("harness", "one"):
        (site.servers.folder / "passwords" / user).unlink()
    box.cli("fleet", "config", site.servers.folder, "one")
    site.server.kill()
    site.server.start()
    assert list(map(is_let_in, [*old, site.servers.url("one")])) == [False, False, True]
    assert site.servers.stream() == [1]


def test_a_new_signing_key_voids_every_login_and_keeps_the_streams(box, site):
    folder, old = site.servers.folder, site.fleet.add_box("new")
    use(old.url, lambda connection: connection.jetstream.publish("sva.events.new", b"1"))
    site.server.kill()
    site.servers.signing_key.unlink()
    (folder / "accounts.conf").unlink()
    shutil.rmtree(folder / "accounts-n0")
    box.cli("fleet", "config", folder)
    site.server.start()
    with Fleet(site.servers.url(), signing_key=site.servers.signing_key) as fleet:
        assert (is_let_in(fleet.add_box("new").url), is_let_in(old.url)) == (True, False)
    assert site.servers.stream() == [1]


def test_a_fleet_of_0_3_0_works_as_it_is_and_keeps_its_events_and_consumers_in_an_upgrade(
    box, sva, bare_site
):
    folder, (port,) = box.root / "fleet", free_ports(1)
    release = os.environ | unpack("0.3.0", box.root / "release")
    subprocess.run([*SVA, "fleet", "config", folder, "one"], env=release, check=True)
    config = (folder / "server.conf").read_text().replace('"data"', "data")
    server = Server(folder, "old", port, config)
    box.cleanup.callback(server.kill)
    server.start()
    harness, one = (
        f"nats://{user}@127.0.0.1:{port}?password_file={folder}/passwords/{user}"
        for user in ("harness", "one")
    )

    def handle_one_job(key):
        with Fleet(harness) as fleet:
            fleet.boxes()
            bare_site.start_relay(url=one)
            sva.run("true", key=key)
            events = fleet.events("worker", redeliver_after="1h")
            for kind in ("job.started", "job.finished"):
                event = next(events)
                assert (event.type, event.job.key) == (kind, key)
                fleet.ack(event)
        bare_site.stop_relay()

    handle_one_job("before")
    stored = (folder / "accounts.conf").read_bytes()
    assert "--upgrade" in box.cli("fleet", "config", folder, "two").stderr
    assert (folder / "accounts.conf").read_bytes() == stored

    server.process.terminate()
    server.process.wait()
    for _ in range(2):
        assert "for 1 box" in box.cli("fleet", "config", folder, "--upgrade").stdout
    assert (folder / "before-upgrade/accounts.conf").read_bytes() == stored
    assert (folder / "data/jetstream/SVA").samefile(streams_of(folder))
    server.start()
    handle_one_job("after")
    with Fleet(harness, signing_key=folder / "signing.key") as fleet:
        assert next(fleet.events("from-the-start")).job.key == "before"
        assert is_let_in(fleet.add_box("two").url)
    as_creds = harness.replace("password_file=", "creds=")
    assert box.cli("fleet", "--nats", as_creds, env=release).returncode == 0

    server.process.terminate()
    server.process.wait()
    shutil.copytree(folder / "before-upgrade", folder, dirs_exist_ok=True)
    (link := folder / "data/jetstream/SVA").unlink(missing_ok=True)
    streams_of(folder).rename(link)
    server.start()
    handle_one_job("back")
