"""The tests' forked processes stand in well for executed ones."""

import os
import re
import signal
from pathlib import Path

import psutil

from tests import fork_server
from tests.needs import require


def is_forked(pid):
    """The kernel gives each executed program a new auxiliary vector."""
    servers = {Path(f"/proc/{each}/auxv").read_bytes() for each in fork_server.server_pids()}
    return Path(f"/proc/{pid}/auxv").read_bytes() in servers


def test_a_forked_command_looks_and_ends_like_an_executed_one(box, sva, gate):
    def observe(**options):
        script = f"umask; pwd; echo $GIVEN; {gate}"
        environment = os.environ | {"GIVEN": "é"}
        command = box.popen("run", script, env=environment, cwd=box.root, umask=0o027, **options)
        assert [command.stdout.readline() for _ in range(3)] == ["0027\n", f"{box.root}\n", "é\n"]
        process, status = psutil.Process(command.pid), Path(f"/proc/{command.pid}/status")
        seen = (
            *(process.ppid(), process.cmdline(), process.environ(), process.name()),
            *(os.getpgid(command.pid), os.getsid(command.pid), process.num_fds()),
            re.findall(r"Sig(?:Blk|Ign|Cgt).*", status.read_text()),
        )
        was_forked = is_forked(command.pid)
        command.send_signal(signal.SIGKILL)
        assert command.wait(30) == -signal.SIGKILL
        return was_forked, seen

    (was_forked, forked), (also_forked, executed) = observe(), observe(preexec_fn=os.getpid)
    require(was_forked, "a kernel with PR_SET_MM_MAP")
    assert not also_forked
    assert forked == executed
