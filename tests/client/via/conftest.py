"""A box that has only an exec, as an argv and as a function. It can be frozen, or put away."""

import fcntl
import os
import shlex
import signal
import subprocess
from contextlib import suppress

import psutil
import pytest

from tests.client.ssh.sshd import write_script
from tests.harness import SVA, Box, our_processes


class Container(Box):
    def __init__(self, near):
        (root := near.root / "box").mkdir()
        super().__init__(root)
        self.commands = []
        self.wakes = 0
        self.sva = root / "bin/sva"
        write_script(self.sva, f'exec {shlex.join(SVA)} "$@"')
        self._freezer = os.open(root / "freezer", os.O_CREAT | os.O_RDONLY)
        near.cleanup.callback(os.close, self._freezer)
        self._frozen = []
        variables = f"PATH={root}/bin:{os.defpath} SVA_HOME={self.home} SVA_CONFIG={self.config}"
        write_script(
            root / "exec",
            f"if [ -e {root}/away ]; then echo The box is paused >&2; exit 1; fi\n"
            f"flock --shared {root}/freezer true\n"
            f'cd {self.work}; exec env -i {variables} HOME={root} WHERE=box "$@"',
        )
        self.argv = [str(root / "exec")]

    def function(self, command):
        self.commands.append(command)
        ran = subprocess.run(
            [*self.argv, "sh", "-c", command], stdin=subprocess.DEVNULL, capture_output=True
        )
        ran.check_returncode()
        return ran.stdout.decode()

    def client(self, via=None, autostart=True, **options):
        return super().client(None, autostart, via=via or self.argv, **options)

    def processes(self):
        found = []
        for process in our_processes():
            with suppress(psutil.Error):
                if str(self.home) in map(process.environ().get, ("SVA_HOME", "SVA_SERVING")):
                    found.append(process)
        return found

    def far_ends(self):
        return [each for each in self.processes() if {"remote", "piece"} & {*_words(each)}]

    def freeze(self):
        """Its processes stop, and a new exec hangs."""
        fcntl.flock(self._freezer, fcntl.LOCK_EX)
        self._frozen = self.processes()
        self._signal(self._frozen, signal.SIGSTOP)

    def put_away(self):
        """Its execs are cut, and a new one fails."""
        (self.root / "away").touch()
        self.cut()

    def cut(self):
        self._signal(self.far_ends(), signal.SIGKILL)

    def wake(self):
        self.wakes += 1
        (self.root / "away").unlink(missing_ok=True)
        self.thaw()

    def thaw(self):
        self._signal(self._frozen, signal.SIGCONT)
        fcntl.flock(self._freezer, fcntl.LOCK_UN)

    def _signal(self, processes, number):
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)


def _words(process):
    with suppress(psutil.Error):
        return process.cmdline()
    return []


@pytest.fixture
def container(box):
    container = Container(box)
    yield container
    container.wake()
    container.cleanup.close()
    container.cut()  # A far end stays a while for a client that has failed, or took a hold.
    container.end_jobs()
    assert "Traceback" not in container.logs()


@pytest.fixture(params=["argv", "function"])
def via(request, container):
    return getattr(container, request.param)
