"""`sva up` and `sva down`, and how they read a Procfile and `.env`."""

import os
import signal
from pathlib import Path

import pytest

from supervisord_agent.cli.procfile import read_env_files, read_procfile
from supervisord_agent_client import Invalid, QueueFull
from tests.harness import alive, printed, until


@pytest.fixture(autouse=True)
def _no_port(monkeypatch):
    monkeypatch.delenv("PORT", raising=False)


def test_a_project_comes_up_survives_a_failure_follows_its_files_and_goes_down(box, sva):
    Path("Procfile").write_text(
        'web: echo "$GREETING on $PORT"; cat\n'
        "flaky: mkdir tried && exit 1; echo recovered; cat\n"
        "once: sleep 99 & echo $! > leftover\n"
    )
    Path(".env").write_text("GREETING=hello\n")
    follower = box.popen("up", env=os.environ | {"GREETING": "overridden"})
    wanted = {"web   | hello on 5000\n", "flaky | recovered\n"}
    while wanted:
        line = follower.stdout.readline()
        assert line
        wanted.discard(line)
    follower.send_signal(signal.SIGINT)
    assert follower.wait(30) == 75
    assert "Did you mean 'work.web'?" in box.cli("restart", "web").stderr
    web, flaky = sva.get("work.web"), sva.get("work.flaky")
    assert (web.state, flaky.state, flaky.attempt) == ("running", "running", 2)

    Path("Procfile").write_text(Path("Procfile").read_text().replace("recovered", "changed"))
    same, changed = box.json("up", "web", "flaky")
    assert (same["id"], sva.get(flaky.id).state) == (web.id, "cancelled")
    printed(sva.get(changed["id"]), "changed")

    Path(".env").write_text("GREETING=bye\nPORT 3000\n")
    assert ".env, line 2" in box.cli("up").stderr
    assert sva.get(web.id).state == "running"
    Path(".env").write_text("GREETING=adiós\nPORT=3000\n", "utf-8-sig")
    follower = box.popen("up", "web", env=os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0"})
    assert follower.stdout.readline() == "web | adiós on 3000\n"

    Path("Procfile").unlink()
    assert sva.wait("work.once").ok
    assert [job["name"] for job in box.json("down")] == ["work.flaky", "work.web", "work.once"]
    assert (sva.list(["queued", "running"]), sva.inbox()) == ([], [])
    until(lambda: not alive(int(Path("leftover").read_text())))
    assert follower.wait(30) == 0


def test_a_changed_service_comes_back_after_a_hold_although_the_queue_is_full(box):
    sva = box.serve(max_queued=0)
    Path("Procfile").write_text("web: cat\n")
    box.json("up")
    assert box.json("idle", "--hold", "1h")["held_until"]
    with pytest.raises(QueueFull):
        sva.start("true")
    with pytest.raises(QueueFull):
        sva.start("cat", service=True, name="later", delay="1h")

    Path("Procfile").write_text("web: echo changed; cat\n")
    (new,) = box.json("up")
    assert new["state"] == "queued"
    box.json("idle", "--release")
    printed(sva.get(new["id"]), "changed")


def test_a_service_that_crashes_in_silence_is_told_of(box, sva, gate):
    Path("Procfile").write_text(f"web: echo up; {gate}; exit 7\n")
    follower = box.popen("up")
    assert follower.stdout.readline() == "web | up\n"
    gate.open()
    assert any("Attempt 1 ended. Exit code 7." in line for line in follower.stderr)


def test_two_projects_of_one_name_each_have_a_web_and_owners_keep_to_their_own(box, sva):
    first, second = box.work / "a/my shop", box.work / "b/my shop"
    for project in (first, second):
        (project / ".env").mkdir(parents=True)  # A virtualenv.
        (project / "Procfile").write_text("web: echo port $PORT; cat\n")
        assert box.cli("up", "--detach", cwd=project).returncode == 0
    newer, older = sva.list()
    assert (older.name, older.cwd, newer.cwd) == ("my-shop.web", str(first), str(second))
    assert [printed(job, "port") for job in (older, newer)] == ["port 5000\n", "port 5001\n"]

    assert "'default' already runs" in box.cli("up", "--owner", "agent", cwd=first).stderr
    assert "--all-owners" in box.cli("down", "--owner", "agent", cwd=first).stderr
    assert "No service 'wbe'" in box.cli("down", "wbe", cwd=first).stderr
    assert [job.state for job in sva.list()] == ["running", "running"]
    box.cli("down", "web", "--owner", "agent", "--all-owners", cwd=first)
    assert [job.state for job in sva.list()] == ["running", "cancelled"]
    assert sva.get(older.id).cancelled_by.endswith("with `sva down`")


def test_nothing_starts_if_a_later_line_a_name_or_the_port_is_wrong(box):
    Path("Procfile").write_text("web: touch ran\n")
    assert "no service 'wbe'" in box.cli("up", "web", "wbe").stderr
    assert "PORT is 'http'" in box.cli("up", env=os.environ | {"PORT": "http"}).stderr
    Path("Procfile").write_text("web: touch ran\nworker python worker.py\n")
    refused = box.cli("up")
    assert (refused.returncode, "Procfile, line 2" in refused.stderr) == (125, True)
    assert not box.home.exists()


def test_what_the_daemon_would_refuse_is_refused_before_any_service_is_stopped(box, sva):
    Path("Procfile").write_text("a: cat\nb: cat\n")
    running = {job["id"] for job in box.json("up")}
    many = "".join(f"V{n}={'x' * 100_000}\n" for n in range(11))
    for variables, error in [(f"KEY={'x' * 140_000}", "'KEY' cannot"), (many, "over the limit")]:
        Path(".env").write_text(variables)
        assert error in box.cli("up", "-d").stderr
    Path(".env").write_text("A=1")
    Path("Procfile").write_text(f"a: cat\nb: cat\nc: echo {'x' * 2**20}")
    assert "line 3: the command is too long" in box.cli("up", "-d").stderr
    assert {job.id for job in sva.list(["running"])} == running


# Each value is what `docker compose config` 5.5.1 gave for that file as an `env_file`.
@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("V='pa${ss}word'", "pa${ss}word"),
        (r'V="a\${b}"', "a${b}"),
        ("V=${UNSET-d}${EMPTY-e}${EMPTY:-f}", "df"),
        ("A=x\nV=$A/y", "x/y"),
        ("V\n", None),
        ("SET\nV=$SET", "shell"),
        ("SET=file\nV=$SET", "shell"),
        ("V=${SET:+a}${UNSET+b}${EMPTY+c}${EMPTY:+d}${EMPTY?}", "ac"),
        ("V=${UNSET:-${EMPTY:-z}}/${SET}", "z/shell"),
        ('V=${UNSET:-{"a":1}}', '{"a":1}'),
        ("V=$$SET $1 $(x) $", "$SET $1 $(x) $"),
        ("V: a#b # c", "a#b"),
        (r"V=a\nb", r"a\nb"),
        (r"V='it\'s \\n'", r"it's \\n"),
        (r'V="\t\"\\\0101\x41" # c', '\t"\\A\\x41'),
    ],
)
def test_an_env_file_is_read_as_docker_compose_reads_it(tmp_path, monkeypatch, text, value):
    monkeypatch.setattr(os, "environ", {"SET": "shell", "EMPTY": ""})
    (path := tmp_path / ".env").write_text(text)
    assert read_env_files([path]).get("V") == value


def test_a_dollar_that_cuts_a_password_short_is_told_of(tmp_path, capsys):
    (path := tmp_path / ".env").write_text("\nPW=pa$sword")
    assert read_env_files([path]) == {"PW": "pa"}
    said = capsys.readouterr().err
    assert ("line 2: PW uses a variable" in said, "sword" in said) == (True, False)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_the_files_are_read_as_editors_save_them(tmp_path, encoding, newline):
    def saved(name, text):
        (tmp_path / name).write_text(text, encoding, newline=newline)
        return tmp_path / name

    procfile = saved("Procfile", "web:\techo 'é: #' \n\n  # off: x\n  css-2 : a:b")
    assert read_procfile(procfile) == {"web": "echo 'é: #'", "css-2": "a:b"}
    first = saved("first", 'export A = é # note\n\nKEY="x\ny"\nEMPTY=\nB=1')
    variables = read_env_files([first, saved("second", "B=${A}$A\n")])
    assert variables == {"A": "é", "KEY": "x\ny", "EMPTY": "", "B": "éé"}


@pytest.mark.parametrize(
    ("name", "content", "error"),
    [
        ("Procfile", b"a: x\n\na: y", "line 3: there is already"),
        ("Procfile", b"a: x \\\n  --flag", "line 2: '--flag' is not a service"),
        ("Procfile", b"a: # later", "line 1: 'a' has no command"),
        ("Procfile", b"a: x\nb: echo 'open", "line 2: bash cannot read"),
        ("Procfile", b"# a: x", "has no service"),
        ("Procfile", "a: x".encode("utf-16"), "Save it as UTF-8"),
        (".env", b'A=1\n\n\nB="secret\nC=2', "line 4"),
        (".env", b"# note\nB+=secret", "line 2"),
        (".env", b"A='x\ny'\nB=${secret", "line 3: a `.{` is not closed"),
        (".env", b"B=${1secret}", "line 1: a .* is not valid"),
        (".env", b"B=${UNSET:?secret}", "line 1: it requires a value for UNSET"),
        (".env", b"A=1\nset B=secret", "line 2"),
    ],
)
def test_a_bad_line_is_named_and_a_secret_is_not_shown(tmp_path, name, content, error):
    (path := tmp_path / name).write_bytes(content)
    with pytest.raises(Invalid, match=error) as refused:
        read_procfile(path) if name == "Procfile" else read_env_files([path])
    assert "secret" not in str(refused.value).replace(str(path), "")
