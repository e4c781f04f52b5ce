"""sva in /opt/sva, from the documented step, in an image with no Python."""

import json
import re
import shutil
import subprocess

import pytest

from tests.boxes.bare import ENVIRONMENT, STEP, SVA, WORK, image, unpack
from tests.docs.pages import PAGES, blocks
from tests.harness import until
from tests.needs import require

# The first test may have to build the image.
pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

NAMELESS = 4321
PYTHON = "/opt/sva/python/bin/python3"
SECRET = "wK3x9Qm2Lp7Zt4Vb8Nc1"
# Each of these would stop a Python that obeyed it.
HOSTILE = {
    "PYTHONHOME": "/nowhere",
    "PYTHONPATH": WORK,
    "PYTHONMALLOC": "none",
    "PYTHONIOENCODING": "none",
    "LD_LIBRARY_PATH": WORK,
}


def hostile(bare, **options):
    box = bare(env=HOSTILE, **options)
    for module in ("click", "zmq", "sitecustomize", "hashlib", "supervisord_agent"):
        box.path(f"{module}.py").write_text("raise SystemExit('shadowed')")
    for library in ("libstdc++.so.6", "libsqlite3.so.0", "libssl.so.3", "libffi.so.8"):
        box.path(library).write_text("not a library")
    return box


def variables(text):
    return dict(line.split("=", 1) for line in text.splitlines())


def test_the_docs_show_the_step_that_built_the_image():
    (dockerfile,) = blocks(PAGES["running.md"], "dockerfile")
    assert f"RUN /src/{STEP}\n" in dockerfile


def test_jobs_find_no_python_nor_anything_else_of_ours(bare):
    box = bare()
    names = "python python3 pip uv sqlite3 openssl sshd nats-server sva"
    found = box.sh(f"PATH=$PATH:/opt/sva/bin sva run -- 'type -P {names}; true'")
    assert found == "/usr/local/bin/sva\n"
    assert list(box.root.rglob("*python3*/os.py")) == []


def test_the_folder_needs_no_newer_glibc_than_the_docs_say():
    needed = {
        int(minor)
        for path in image()[1].rglob("*")
        if (".so" in path.name or path.parent.name == "bin") and not path.is_symlink()
        if path.is_file()
        for minor in re.findall(rb"GLIBC_2\.(\d+)\0", path.read_bytes())
    }
    assert max(needed) <= int(re.search(r"glibc 2\.(\d+) or newer", PAGES["running.md"])[1])


@pytest.mark.parametrize("daemon", [None, []], ids=["started by a call", "as PID 1"])
def test_the_images_variables_reach_jobs_unchanged_and_do_not_affect_sva(bare, daemon):
    box = hostile(bare, daemon=daemon, user=NAMELESS)
    for _ in ("with the first daemon", "with the next"):
        for locale in ([], ["LC_CTYPE=C"], ["LC_CTYPE=C.UTF-8"]):
            in_job = variables(box.run("env", *locale, SVA, "run", "--", "env; true").stdout)
            del in_job["SVA_JOB_ID"], in_job["SVA_ARTIFACTS"]
            assert in_job == variables(box.run("env", *locale, "bash", "-c", "env; true").stdout)
        box.sh("sva shutdown")
    box.sh("sva shutdown; sva daemon --detach")
    assert box.sh("sva run --pty -- 'echo é; id -u'").split() == ["é", str(NAMELESS)]


def test_the_mcp_server_runs_and_masks_a_secret_that_a_script_gains(bare):
    box = hostile(bare, user=NAMELESS)
    box.path("token").write_text(SECRET)
    call = {"name": "shell", "arguments": {"command": "API_TOKEN=$(cat token); echo is $API_TOKEN"}}
    client = {"name": "test", "version": "1"}
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*box.exec_argv, SVA, "mcp"], **pipes) as server:

        def send(method, **rest):
            message = {"jsonrpc": "2.0", "method": method, **rest}
            print(json.dumps(message), file=server.stdin, flush=True)

        send("initialize", id=1, params=hello)
        server.stdout.readline()
        send("notifications/initialized")
        send("tools/call", id=2, params=call)
        answer = next(line for line in server.stdout if json.loads(line).get("id") == 2)
    assert "is " in answer
    assert (SECRET in answer, "API_TOKEN" in answer) == (False, True)


def test_the_libraries_that_load_late_find_what_they_need(bare):
    box = hostile(bare, user=NAMELESS)
    program = """if True:
        import nats, nkeys, pyte, re2, ssl, textual, tree_sitter_bash, zoneinfo
        print(zoneinfo.ZoneInfo("Asia/Tokyo"), bool(ssl.create_default_context().get_ca_certs()))"""
    done = box.run(PYTHON, "-I", "-c", program)
    assert (done.stdout, done.stderr) == ("Asia/Tokyo True\n", "")


def test_a_job_gets_a_sandbox_if_the_image_has_bubblewrap(bare):
    box = hostile(bare)
    command = [SVA, "run", "--sandbox=offline", "--", "echo $PYTHONHOME; ! touch /etc/x 2>&-"]
    assert "bubblewrap" in box.run(*command).stderr
    shutil.copy(shutil.which("bwrap"), box.path("/usr/bin"))
    done = box.run(*command)
    assert (done.returncode, done.stdout) == (0, "/nowhere\n"), done.stderr


@pytest.mark.parametrize(
    ("damage", "named"),
    [
        ("rm /bin/bash", "Install bash"),
        ("umount /proc", "needs /proc"),
        ("mount -o remount,bind,ro /", "Cannot use /sva/home as the home: Read-only"),
    ],
)
def test_the_error_names_what_the_image_lacks(bare, damage, named):
    box = bare()
    box.sh(damage)
    refused = box.run(SVA, "run", "--", "true")
    assert (refused.returncode, named in refused.stderr) == (125, True), refused.stderr


def test_a_user_with_no_home_is_told_to_set_sva_home(bare):
    refused = bare(user=NAMELESS).run("env", "--unset=SVA_HOME", SVA, "list")
    assert (refused.returncode, "Set SVA_HOME" in refused.stderr) == (125, True)


def outlives_its_exec(sh):
    """A later exec may steer the same daemon's job, which a caller in a sandbox may not."""
    sh("sva start --key slow -- 'until [ -e go ]; do sleep 0.05; done; echo done'")
    first = json.loads(sh("sva status --json"))["pid"]
    assert sh("sva run -- 'touch go; echo second'") == "second\n"
    assert json.loads(sh("sva pickup --wait 30s --json slow"))["exit_code"] == 0
    assert json.loads(sh("sva status --json"))["pid"] == first


@pytest.mark.parametrize("user", [0, NAMELESS])
def test_a_daemon_outlives_the_exec_that_started_it_and_trusts_the_next(bare, user):
    outlives_its_exec(bare(user=user).sh)


def test_it_does_so_under_runc_with_a_read_only_root(tmp_path):
    require(shutil.which("runc"), "runc")
    unpack(tmp_path / "rootfs", NAMELESS)
    runc, name = ["runc", f"--root={tmp_path}/state"], f"sva-{tmp_path.stat().st_ino}"
    subprocess.run([*runc, "spec"], cwd=tmp_path, check=True)
    config = json.loads((tmp_path / "config.json").read_text())
    config["process"] |= {
        "args": ["sleep", "infinity"],
        "terminal": False,
        "cwd": WORK,
        "user": {"uid": NAMELESS, "gid": NAMELESS},
        "env": [f"{name}={value}" for name, value in ENVIRONMENT.items()],
    }
    volumes = [(image()[1], "/opt/sva", "ro")]
    volumes += [(f"{tmp_path}/rootfs{path}", path, "rw") for path in (WORK, "/sva")]
    for source, target, mode in volumes:
        config["mounts"] += [
            {"source": str(source), "destination": target, "options": ["bind", mode]}
        ]
    (tmp_path / "config.json").write_text(json.dumps(config))

    def sh(command):
        argv = [*runc, "exec", name, "sh", "-c", command]
        return subprocess.check_output(argv, stdin=subprocess.DEVNULL, text=True, timeout=60)

    with subprocess.Popen([*runc, "run", name], cwd=tmp_path, stdin=subprocess.DEVNULL) as running:
        try:
            until(lambda: b"running" in subprocess.check_output([*runc, "list"]))
            outlives_its_exec(sh)
        finally:
            subprocess.run([*runc, "kill", name, "KILL"])
            running.wait(30)


def test_the_doctor_finds_no_fault_for_a_user_with_no_home(bare):
    assert json.loads(bare(user=NAMELESS).sh("sva doctor --json"))["ok"]
