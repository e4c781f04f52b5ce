"""`python -m tests.vm`: the service under real systemd. docs/reliability.md has its set-up."""

import shlex
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from . import image
from .machine import Machine

_PYTHON = shlex.quote(f"/payload/{image.ENVIRONMENT}/bin/python")
_LOGGED_OUT = """
until [ "$(loginctl show-user dev --value -p State)" = lingering ]; do sleep 1; done
sleep 15  # Without lingering, logind ends a user's manager 10 s after the logout.
"""
_NO_CPU_FOR_OPS = """
folder=/etc/systemd/system/user@$(id -u ops).service.d
mkdir $folder
printf '[Service]\nDelegate=\nDelegate=memory pids\n' > $folder/delegate.conf
systemctl daemon-reload
"""


def as_root(machine, script):
    code, output = machine.run(script)
    if code != 0:
        print(machine.run("journalctl --no-hostname -n 60")[1])
        sys.exit(f"FAILED with {code}: {script}\n{output}")
    return output


def as_user(machine, user, *steps):
    for step in steps:
        began = time.monotonic()
        login = shlex.quote(f"{_PYTHON} /payload/steps.py {step}")
        *remarks, shown = as_root(machine, f"runuser --login {user} -c {login}").splitlines()
        print(f"ok {time.monotonic() - began:4.0f} s  {shown}", *remarks, sep="\n    ", flush=True)


def user_unit(machine):
    root, dev = partial(as_root, machine), partial(as_user, machine, "dev")
    root("ln -s /payload/sva /usr/local/bin/; systemctl mask --now polkit")
    dev("install")
    root("systemctl unmask polkit")
    dev("linger")
    root(_LOGGED_OUT)
    dev("logout", "restart", "stop", "watchdog")
    dev("memory", "unchanged_by_limits", "cpu_and_processes", "daemon_of_a_limited_job")
    dev("timer", "bad_setting")


def template_unit(machine):
    root, ops = partial(as_root, machine), partial(as_user, machine, "ops")
    root(_NO_CPU_FOR_OPS)
    ops("before_template")
    root("sva service install --system ops --when-idle 'touch ~/paused' --idle-for 1s")
    ops("template")
    root("systemctl stop supervisord-agent-idle@ops.timer; runuser -l ops -c 'sva idle --release'")
    ops("undelegated")
    root("systemctl mask --now user@$(id -u ops).service")
    ops("manager_gone")
    root("sva service uninstall --system ops")
    root("""test -z "$(find /etc/systemd -name 'supervisord-agent*')" """)


def main():
    base = image.base()
    with tempfile.TemporaryDirectory(prefix="sva-vm-") as name:
        scratch = Path(name)
        subprocess.run(["cp", "--sparse=always", base / "root.img", scratch], check=True)
        boot = Machine(base, scratch / "root.img", image.payload(scratch), base / "console.log")
        with boot as machine:
            print(as_root(machine, "systemctl --version | head -1; uname -r"), flush=True)
            user_unit(machine)
            template_unit(machine)
            as_user(machine, "dev", "before_power_cut")
        with boot as machine:
            # With nobody logged in and no client, so that only the unit can have run the queue.
            as_root(machine, "until grep -qx c ~dev/ran; do sleep 1; done")
            as_user(machine, "dev", "after_power_cut", "uninstall")
    print("All steps passed.")


if __name__ == "__main__":
    main()
