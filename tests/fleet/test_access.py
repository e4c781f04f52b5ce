"""Who may do what in a fleet, and where its secrets must not show."""

import asyncio
import re
import shlex
import stat
import subprocess

import pytest
from nats.js.errors import APIError

from supervisord_agent_client import Client, Invalid, Unavailable
from supervisord_agent_client._remote.nats.address import parse
from supervisord_agent_client.fleet import Fleet
from supervisord_agent_client.hosts import shown
from tests.harness import until
from tests.systemd.conftest import tools  # noqa: F401

from .credentials import make_operator

JETSTREAM = 'jetstream { store_dir: "data" }\n'


async def _denial_of(subject, connection):
    with pytest.raises(Unavailable, match=f'(?i)permissions violation.*"{re.escape(subject)}"'):
        await asyncio.wait_for(connection.denied(), 30)


def test_a_box_speaks_only_for_itself_and_cannot_command_another(box, sva, site):
    far = site.start_control()
    with (
        Client(host=f"{site.servers.url('two')}/one") as from_two,
        pytest.raises(Unavailable, match="permissions violation"),
    ):
        from_two.run("touch commanded")

    async def as_box_two(connection):
        nats = connection.nats
        # Another account's inboxes have the same names as its own.
        heard = await nats.subscribe("_INBOX.>")
        await nats.flush()
        assert far.run("true").ok
        until(lambda: box.client().idle().idle)  # Its events and its report have gone by.
        await nats.flush()
        assert heard.pending_msgs == 0
        await heard.unsubscribe()

        own_last = "$JS.API.DIRECT.GET.SVA.sva.events.two"
        await connection.jetstream.publish("sva.events.two", b'{"box": "two"}')
        for subject in ["sva.events.one", "$KV.SVA_BOXES.one", "sva.control.one"]:
            await nats.publish(subject, b'{"box": "forged"}')
            await _denial_of(subject, connection)
            await nats.publish(own_last, reply=subject)  # The answer must stay in its account.
        for subject in [
            "sva.twins.one",
            "sva.replies.one.token",
            "$JS.API.DIRECT.GET.SVA",
            "$JS.API.DIRECT.GET.SVA.sva.events.one",
            "$JS.API.DIRECT.GET.KV_SVA_BOXES.$KV.SVA_BOXES.one",
            "$JS.API.STREAM.MSG.GET.SVA",
            "$JS.API.STREAM.MSG.DELETE.SVA",
            "$JS.API.STREAM.PURGE.SVA",
            "$JS.API.STREAM.UPDATE.SVA",
            "$JS.API.STREAM.DELETE.SVA",
            "$JS.API.STREAM.DELETE.KV_SVA_BOXES",
            "$JS.API.CONSUMER.CREATE.SVA",
            "$JS.API.ACCOUNT.PURGE.SVA",
        ]:
            await nats.publish(subject, reply=nats.new_inbox())
            await _denial_of(subject, connection)
        for subject in [">", "sva.events.*", "sva.control.one", "sva.replies.one.*"]:
            await nats.subscribe(subject)
            await _denial_of(subject, connection)
        for subject in ("sva.events.two", "$KV.SVA_BOXES.two"):
            with pytest.raises(APIError, match="rollup not permitted"):
                await connection.jetstream.publish(subject, headers={"Nats-Rollup": "all"})

    site.servers.use(as_box_two, user="two")
    assert [event["box"] for event in site.servers.stream()] == ["one", "one", "two"]
    assert [report.box for report in site.fleet.boxes()] == ["one"]
    assert len(sva.list()) == 1

    # Boxes come and go, and the others keep their passwords.
    folder, password = site.servers.folder, site.servers.password("one")
    url_of_two = site.servers.url("two")
    (folder / "passwords" / "two").unlink()
    assert "for 2 boxes" in box.cli("fleet", "config", folder, "three").stdout
    site.server.kill()
    site.server.start()
    assert site.servers.password("one") == password
    site.servers.use(lambda c: c.jetstream.publish("sva.events.three"), user="three")
    with Fleet(url_of_two) as removed, pytest.raises(Unavailable, match="the credentials"):
        removed.boxes()
    secrets = [folder / "signing.key", *(folder / "passwords").iterdir()]
    assert {stat.S_IMODE(path.stat().st_mode) for path in secrets} == {0o600}


@pytest.mark.parametrize(
    "users", ["", "authorization { users: [{user: a, password: b}] }\nno_auth_user: a"]
)
def test_control_is_refused_on_a_server_that_lets_anyone_in(bare_site, users):
    site = bare_site.serve(config=JETSTREAM + users)
    site.start_relay("--control", url=f"nats://a:b@{site.servers.place}")
    assert site.relay.wait(30) == 125
    assert "asks for no credentials" in site.log()


def test_control_is_off_by_default_and_tokens_and_tls_work(box, sva, bare_site):
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    files = "-addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    subprocess.run(["openssl", *f"{request} {files}".split()], check=True, capture_output=True)
    cert, key = box.work / "cert.pem", box.work / "key.pem"
    tls = f'tls {{ cert_file: "{cert}", key_file: "{key}", ca_file: "{cert}", verify: true }}'
    site = bare_site.serve(config=f'{JETSTREAM}{tls}\nauthorization {{ token: "t0k/en" }}')
    (box.work / "token").write_text("t0k/en\r\n")
    options = "ca=cert.pem&cert=cert.pem&key=key.pem"
    url = f"tls://{site.servers.place}?token_file=token&{options}"
    site.fleet = box.cleanup.enter_context(Fleet(f"tls://t0k%2Fen@{site.servers.place}?{options}"))
    site.start_relay(url=url)
    until(site.fleet.boxes)
    with pytest.raises(Unavailable, match="sva relay --control"):
        site.client().run("true")
    site.stop_relay()
    far = site.start_control(url=url)
    assert far.run("true").ok
    assert box.cli("run", f"--host={site.fleet.host('one')}", "true").stderr == ""
    assert far.host.startswith("tls://***@127.0.0.1")
    for wrong, complaint in [
        (f"tls://t0k%2Fen@{site.servers.place}", "TLS with the NATS server"),
        (f"tls://t0k-wrong@{site.servers.place}?{options}", "the credentials"),
    ]:
        with Fleet(wrong) as fleet, pytest.raises(Unavailable, match=complaint) as raised:
            fleet.boxes()
        assert "t0k" not in str(raised.value)


def test_a_forbidden_subject_is_named_at_once(bare_site):
    user = '{user: a, password: b, permissions: {publish: {deny: "sva.control.>"}}}'
    site = bare_site.serve(config=f"authorization {{ users: [{user}] }}")
    with (
        Client(host=f"nats://a:b@{site.servers.place}/one", patience="1h") as far,
        pytest.raises(Unavailable, match=r"permissions violation.*sva\.control\.one"),
    ):
        far.status()


def test_a_credentials_file_works(box, sva, bare_site):
    site = bare_site.serve(config=JETSTREAM + make_operator(box.work / "user.creds"))
    url = f"nats://{site.servers.place}?creds=user.creds"
    site.fleet = box.cleanup.enter_context(Fleet(url))
    assert site.start_control(url=url).run("true").ok
    for path, complaint in [(box.config, "no NATS credentials file"), ("gone", "No such file")]:
        url = f"nats://{site.servers.place}?creds={path}"
        with Fleet(url) as fleet, pytest.raises(Invalid, match=complaint):
            fleet.boxes()


@pytest.mark.parametrize("name", ["a.b", "*", ">", "a b", "a\r\nPUB x", "é", "a/b", "x" * 129])
def test_a_name_cannot_reach_beyond_its_own_subject(name):
    with pytest.raises(Invalid, match="cannot name a box"):
        Client(host=f"nats://127.0.0.1:1/{name}")
    with Fleet("nats://127.0.0.1:1") as fleet:
        with pytest.raises(Invalid, match="cannot name a box"):
            fleet.client(name)
        with pytest.raises(Invalid, match="cannot name a consumer"):
            next(fleet.events(name))


@pytest.mark.parametrize(
    "host",
    [
        "nats://u:SECRET@127.0.0.1:1",
        "nats://u:SECRET@127.0.0.1:99999/a",
        "nats://u:SECRET/a",
        "nats://u:SECRET@127.0.0.1:1/a?password=SECRET",
        "nats://u:SECRET@127.0.0.1:1,nats://u:SECRET@127.0.0.1:2/a",
        "nats://SECRET@127.0.0.1:1/a.b",
        "nat://u:SECRET@127.0.0.1:1/a",
    ],
)
def test_a_mistyped_url_is_refused_without_showing_its_secret(host):
    with pytest.raises(Invalid) as raised:
        Client(host=host)
    assert "SECRET" not in str(raised.value)


def test_urls_are_read_as_people_write_them():
    url = " NATS://me:p@ss/w?rd%25@a.example, nats://[::1]:5/Box_1/\n"
    address = parse(url, with_box=True)
    assert (address.servers, address.box) == (("a.example:4222", "[::1]:5"), "Box_1")
    assert address.connect_options() == {"user": "me", "password": "p@ss/w?rd%"}
    assert "p@ss" not in shown(url) + repr(address)
    assert shown("ssh://me@box:22") == "ssh://me@box:22"


def test_the_relay_gets_a_unit_that_holds_no_secret(box, tools):  # noqa: F811
    install = ["service", "install", "--relay", "--box=one", "--control"]
    for command in (
        [*install, "--nats=nats://one:SECRET@127.0.0.1:1"],
        ["setup", "codex", "--host=nats://SECRET@127.0.0.1:1/one"],
    ):
        refused = box.cli(*command)
        assert (refused.returncode, tools.calls()) == (125, [])
        assert "password_file=PATH" in refused.stderr
    assert "SECRET" not in box.cli("fleet", "nats://SECRET@127.0.0.1:1").stderr
    assert "Give --relay too" in box.cli("service", "install", "--box=one").stderr

    assert box.cli(*install, "--nats=nats://one@127.0.0.1:1?password_file=pw").returncode == 0
    unit = "supervisord-agent-relay.service"
    # Installing again keeps the relay, and moves it to the new home.
    assert box.cli("service", "install", "--home=moved").returncode == 0
    assert tools.calls().count(f"systemctl --user restart {unit}") == 2
    drop_in = box.root / f"user/.config/systemd/user/{unit}.d/install.conf"
    line = [each for each in drop_in.read_text().splitlines() if each.startswith("ExecStart=")][-1]
    command = shlex.split(line.replace('ExecStart=":', '"'))
    assert {f"--home={box.work}/moved", "--box=one", "--control"} < set(command)
    ran = subprocess.run(command, capture_output=True, text=True)
    assert f"Cannot use {box.work}/pw: No such file" in ran.stderr
    assert unit in box.cli("service", "uninstall").stdout
    assert not drop_in.exists()


@pytest.mark.parametrize(
    "arguments",
    [
        ["list", "--host=harness:hunter2@127.0.0.1:1/one"],
        ["relay", "--box=one", "--nats=nats://127.0.0.1:1", "--keep-awake=nats://hunter2@x"],
    ],
)
def test_a_secret_in_the_wrong_place_is_not_shown(box, arguments):
    done = box.cli(*arguments)
    assert (done.returncode, "hunter2" in done.stderr, "***" in done.stderr) == (125, False, True)
