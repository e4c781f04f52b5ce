"""What a user does in the machine. The host runs each step in a login of its own."""

import getpass
import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

from supervisord_agent_client import Client

UNIT = "supervisord-agent.service"
SYSTEM_UNIT = f"supervisord-agent@{getpass.getuser()}.service"
HOG = "python3 -c 'bytearray(b\"x\") * (300 << 20)'"
PAUSE = """echo "100% of $USER's" \\; > ~/paused; test ! -e ~/refuse"""

sva = Client(patience=300)


def sh(script, code=0):
    done = subprocess.run(script, shell=True, capture_output=True, text=True)
    assert done.returncode == code, done
    return done.stdout + done.stderr


def until(condition):
    deadline = time.monotonic() + 400
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(1)
    return value


def shown(name, unit=UNIT):
    scope = "--system" if "@" in unit else "--user"
    return sh(f"systemctl {scope} show --value -p {name} {unit}").strip()


def journal():
    return sh(f"journalctl --user -o cat -u {UNIT}")


def served_by(unit):
    return sva.status().pid == int(shown("MainPID", unit))


def cgroup(pid):
    return Path(f"/proc/{pid}/cgroup").read_text()


def doctor(code=0):
    return {check["name"]: check for check in json.loads(sh("sva doctor --json", code))["checks"]}


def read_results():
    """An unread result keeps the box busy."""
    sva.ack([job.id for job in sva.inbox()])


def configure(text):
    folder = Path(".config/supervisord-agent")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.toml").write_text(text)


def held(name, **options):
    """A job that runs until `let_exit`, and then exits with 7."""
    os.mkfifo(name)
    job = sva.start(f"echo up; read < {name}; echo done; exit 7", name=name, **options)
    until(lambda: sva.read(job.id) == b"up\n")
    return sva.get(job.id)


def let_exit(name):
    Path(name).write_text("\n")


def assert_ends_as_written(name):
    job = sva.wait(name)
    assert (job.state, job.exit_code, job.tail) == ("failed", 7, "up\ndone\n"), job


def finish(name):
    assert sva.get(name).state == "running"
    let_exit(name)
    assert_ends_as_written(name)


def install():
    """install takes over from a self-started daemon, and tells when lingering is refused"""
    held("before")
    self_started = sva.status().pid
    said = sh("sva service install")
    assert "sudo loginctl enable-linger" in said, said
    assert sva.status().pid != self_started
    assert served_by(UNIT)
    until(lambda: shown("StatusText") == "1 running, 0 queued")
    finish("before")
    until(lambda: shown("StatusText") == "0 running, 0 queued")
    assert doctor()["lingering"]["status"] == "warn"


def linger():
    """install turns lingering on where polkit allows it, and the doctor is content"""
    assert "Lingering is on" in sh("sva service install")
    checks = doctor()
    assert {check["status"] for check in checks.values()} == {"ok"}, checks
    assert UNIT in cgroup(held("logout").pid)


def logout():
    """a job outlives the logout, and gets nothing of the unit's environment"""
    finish("logout")
    assert re.search(r"^Version \S+ serves", journal(), re.MULTILINE), journal()
    given = sva.run("env; tr '\\0' '\\n' < /proc/$PPID/environ", wait=None).tail
    assert "SVA_SERVING" in given
    assert not re.search("NOTIFY_SOCKET|WATCHDOG|JOURNAL_STREAM|INVOCATION_ID", given), given


def restart():
    """a job keeps its exit code through `systemctl restart`"""
    held("restart")
    old = sva.status().pid
    sh(f"systemctl --user restart {UNIT}")
    assert sva.status().pid != old
    finish("restart")


def stop():
    """a job keeps its exit code through `systemctl stop`, and auto-start uses the unit"""
    job = held("stop")
    sh(f"systemctl --user stop {UNIT}")
    let_exit("stop")
    until(Path(job.dir, "exit").exists)
    with Client(home="other-home", patience=300) as other:
        assert UNIT not in cgroup(other.status().pid)
        other.shutdown()
    assert shown("ActiveState") == "inactive"
    sh("env -i HOME=$HOME /payload/sva list")  # As a harness that strips the environment.
    assert served_by(UNIT)
    assert_ends_as_written("stop")


def watchdog():
    """a job keeps its exit code through a watchdog kill"""
    held("watchdog")
    assert "Watchdog timeout" not in journal()
    stuck = sva.status().pid
    os.kill(stuck, signal.SIGSTOP)
    until(lambda: shown("NRestarts") == "1" and shown("ActiveState") == "active")
    assert "Watchdog timeout" in journal()
    assert "most recent call first" in journal()
    assert sva.status().pid != stuck
    finish("watchdog")


def memory():
    """a memory limit kills only its job, and `reason` says so"""
    daemon = sva.status().pid
    held("plain")
    limited = held("limited", memory="64M")
    keeper = json.loads(Path(limited.dir, ".running").read_text().splitlines()[1])["keeper_pid"]
    assert limited.id in cgroup(limited.pid)
    assert UNIT in cgroup(keeper)
    for command in (HOG, f"{HOG}; echo survived", "head -c 200M /dev/zero > /dev/shm/hog"):
        job = sva.run(command, memory="48M", wait=None)
        assert (job.state, job.exit_code, job.signal, job.tail) == ("failed", 137, 9, ""), job
        assert job.reason == "Out of memory: killed at its limit of 48 MiB.", job
    os.unlink("/dev/shm/hog")
    retried = sva.run(HOG, memory="48M", retries=1, wait=None)
    assert (retried.attempt, retried.reason) == (2, job.reason), retried
    assert "memory" not in sva.run("kill -9 $$", memory="48M", wait=None).reason
    assert sva.run(HOG, memory="400M", wait=None).ok
    assert sva.status().pid == daemon
    sh(f"systemctl --user restart {UNIT}")
    finish("plain")
    finish("limited")
    until(lambda: "sva-" not in sh("systemctl --user list-units --all 'sva-*'"))


def unchanged_by_limits():
    """a job with limits starts exactly as one without"""
    script = (
        "grep -E '^(Sig(Blk|Ign)|Umask)' /proc/self/status; ulimit -a; pwd; ls /proc/self/fd; "
        r"tr '\0' '\n' < /proc/$$/environ | grep -av ^SVA_ | od -c; echo $$ > pid"
    )
    env = {"PATH": os.defpath, "odd name": "$HOME %h\n", "RAW": "\udcff", "PYTHONHOME": "/nowhere"}
    plain = sva.run(script, env=env, wait=None)
    limited = sva.run(script, env=env, memory="64M", cpu=1, max_processes=20, wait=None)
    assert (limited.ok, limited.tail) == (True, plain.tail), (limited, plain)
    assert limited.pid == int(Path("pid").read_text())
    on_terminal = sva.start("read -r line < /dev/tty; echo got $line", pty=True, memory="64M")
    sva.send(on_terminal.id, "this\n")
    assert sva.wait(on_terminal.id).tail == "this\ngot this\n"
    assert sva.cancel(held("cancelled", memory="64M").id).state == "cancelled"


def cpu_and_processes():
    """`cpu` and `max_processes` hold"""
    job = sva.run("while ((SECONDS < 10)); do :; done", cpu=0.1, wait=None)
    assert job.ok, job
    assert job.cpu_seconds < 0.2 * job.duration, job
    print(f"cpu=0.1 gave {job.cpu_seconds:.1f} s of CPU in {job.duration:.1f} s")
    forks = "import os, signal\nwhile os.fork(): print('forked', flush=True)\nsignal.alarm(60)\n"
    job = sva.run(["python3", "-c", f"{forks}signal.pause()"], max_processes=5, wait=None)
    assert (job.tail.count("forked"), "BlockingIOError" in job.tail) == (4, True), job
    assert sva.cancel(job.id).leftover_pids == []


def daemon_of_a_limited_job():
    """a daemon that a job with limits starts is not bound by them"""
    job = sva.run("sva run --home nested -- cat /proc/self/cgroup", memory="200M", wait=None)
    assert job.ok, job
    assert "sva.slice" not in job.tail, job
    sh("sva shutdown --home nested")


def timer():
    """the timer pauses an idle box and never a busy one, holds starts, and shows a failed pause"""
    check = "supervisord-agent-idle.service"
    held("busy")
    subprocess.run(["sva", "service", "install", "--when-idle", PAUSE, "--idle-for=1s"], check=True)
    until(lambda: shown("ExecMainStatus", check) == "1")
    assert (shown("Result", check), Path("paused").exists()) == ("success", False)
    finish("busy")
    read_results()
    until(lambda: Path("paused").exists() and shown("ActiveState", check) == "inactive")
    assert Path("paused").read_text() == "100% of dev's ;\n"
    sh("systemctl --user disable --now supervisord-agent-idle.timer")
    waiting = sva.start("true")
    assert waiting.state == "queued", waiting
    sva.release()
    assert sva.wait(waiting.id).ok
    read_results()
    assert sva.idle(quiet=2, wait=300).idle
    Path("refuse").touch()
    sh(f"systemctl --user start {check}", code=1)
    assert shown("ExecMainStatus", check) == "3"


def bad_setting():
    """a bad setting fails the unit once, and the client and the doctor name it"""
    configure("max_runing = 1")
    sh("sva shutdown")
    assert "max_runing" in sh("sva list", code=125)
    assert (shown("ActiveState"), shown("NRestarts")) == ("failed", "0")
    checks = doctor(code=1)
    assert (checks["settings"]["status"], checks["service"]["status"]) == ("fail", "fail"), checks
    configure("max_running = 1")
    assert served_by(UNIT)


def before_template():
    """a second user has a job under a self-started daemon"""
    configure("max_running = 1")
    held("before")


def template():
    """the template unit takes over, runs as its user, and comes back after `sva shutdown`"""
    assert served_by(SYSTEM_UNIT)
    finish("before")
    assert sva.run("id -un", wait=None).tail == "ops\n"
    held("shutdown")
    old = sva.status().pid
    sh("sva shutdown")
    until(lambda: shown("NRestarts", SYSTEM_UNIT) == "1")
    until(lambda: shown("ActiveState", SYSTEM_UNIT) == "active")
    assert sva.status().pid != old
    finish("shutdown")
    assert doctor()["service"]["detail"] == f"{SYSTEM_UNIT} is active."
    read_results()
    until(Path("paused").exists)


def undelegated():
    """a limit whose controller is not delegated is refused, and the others work"""
    refusal = sh("sva run --memory 48M --cpu 1 -- touch ran", code=125)
    assert "does not delegate the cpu controller" in refusal, refusal
    assert "Out of memory" in sva.run(HOG, memory="48M", wait=None).reason
    held("first")
    assert sva.start("touch ran", memory="48M", name="late").state == "queued"


def manager_gone():
    """a queued job whose limit can no longer be enforced does not run"""
    let_exit("first")
    job = sva.wait("late")
    assert (job.state, job.exit_code, Path("ran").exists()) == ("failed", None, False), job
    assert "no scope" in job.reason, job


def before_power_cut():
    """one job runs and three are queued when the power is cut"""
    job = sva.start("echo cut >> ran; sync; echo up; sleep 9999", key="cut")
    until(lambda: sva.read(job.id) == b"up\n")
    for key in "abc":
        assert sva.start(f"echo {key} >> ran", key=key).state == "queued"


def after_power_cut():
    """after the boot that job is lost and not rerun, the others ran once, and the box is idle"""
    assert served_by(UNIT)
    assert all(sva.pick_up(key, wait=None).ok for key in "abc")
    job = sva.start("echo cut >> ran; sync; echo up; sleep 9999", key="cut")
    assert (job.state, job.exit_code) == ("lost", None), job
    assert "machine restarted" in job.reason
    assert Path("ran").read_text().split() == ["cut", "a", "b", "c"]
    read_results()
    assert sh("sva idle").startswith("idle")


def uninstall():
    """uninstall removes every file and leaves the job running"""
    held("uninstall")
    sh("sva service uninstall")
    assert not list(Path(".config/systemd").rglob("supervisord-agent*"))
    finish("uninstall")
    assert UNIT not in cgroup(sva.status().pid)


step = globals()[sys.argv[1]]
step()
print(step.__doc__)
