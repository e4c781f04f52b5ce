"""Bad surroundings for one daemon. Nothing here reaches the rest of the machine."""

import errno
import os
import shutil
import subprocess
from pathlib import Path
from unittest import mock

from tests import harness
from tests.harness import until
from tests.needs import require

NOBODY = 65534


def start_daemon_under(box, *wrapper):
    """The wrapper must exec its command, so that `box.daemon` is the daemon itself."""
    with mock.patch.object(harness, "SVA", [*wrapper, *harness.SVA]):
        box.start_daemon()


def spawned(sva, job):
    """The job once it has a process, which on a busy machine `start` does not wait for."""
    until(lambda: sva.get(job.id).pid)
    return sva.get(job.id)


def witnessed(name, script="true"):
    """A script that leaves a line in `witness` each time it really starts."""
    return f"echo {name} >> witness; {script}"


def witnesses():
    path = Path("witness")
    return sorted(path.read_text().split()) if path.exists() else []


class SmallDisk:
    """A tmpfs over the home, in a mount namespace that only the daemon and its jobs enter."""

    def __init__(self, box):
        self._box = box
        self._ballast = []
        box.home.mkdir()
        mount = 'mount -t tmpfs -o size=4m,nr_inodes=400,mode=700 none "$0" && echo && exec cat'
        holder = subprocess.Popen(
            ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, box.home],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        box.cleanup.enter_context(holder)
        require(holder.stdout.readline(), "user and mount namespaces")
        self.enter = ["nsenter", f"--target={holder.pid}", "-U", "-m", "--preserve-credentials"]
        self.home = Path(f"/proc/{holder.pid}/root{box.home}")
        for name in ("control.sock", "events.sock", "daemon.lock", "daemon.log"):
            (box.home / name).symlink_to(self.home / name)

    def start_daemon(self):
        start_daemon_under(self._box, *self.enter)

    def fill(self, what="blocks"):
        """Use up the blocks or the inodes, in pieces that `free` gives back."""
        content = b"x" * os.statvfs(self.home).f_bsize if what == "blocks" else b""
        while True:
            piece = self.home / f"ballast-{len(self._ballast)}"
            try:
                piece.write_bytes(content * (64 if os.statvfs(self.home).f_bfree > 192 else 1))
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise
                piece.unlink(missing_ok=True)
                return
            self._ballast.append(piece)

    def free(self, pieces=None):
        for _ in range(pieces or len(self._ballast)):
            self._ballast.pop().unlink()


class Clock:
    """The wall clock of the daemon and its keepers, by way of libfaketime."""

    def __init__(self, box):
        self._box = box
        self._file = box.root / "clock"
        self.move(0)
        library = next(Path("/usr").glob("lib*/**/faketime/libfaketimeMT.so.1"), None)
        require(library, "libfaketime")
        self._environment = {
            "LD_PRELOAD": str(library),
            "FAKETIME_TIMESTAMP_FILE": str(self._file),
            "FAKETIME_NO_CACHE": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        }

    def start_daemon(self):
        self._box.start_daemon(env=self._environment)
        for name in ("faketime_shm", "sem.faketime_sem"):  # A killed daemon would leave these.
            shared = Path(f"/dev/shm/{name}_{self._box.daemon.pid}")
            self._box.cleanup.callback(shared.unlink, missing_ok=True)

    def move(self, days):
        self._file.with_suffix(".new").write_text(f"{days:+}d\n")
        self._file.with_suffix(".new").rename(self._file)


def as_unprivileged(box):
    """A wrapper under which RLIMIT_NPROC holds, as it does not for root. Files stay in reach."""
    if os.geteuid() != 0:
        return []
    require(shutil.which("setpriv"), "setpriv")
    box.home.mkdir()
    os.chown(box.home, NOBODY, NOBODY)
    files = ["--inh-caps=+dac_override", "--ambient-caps=+dac_override"]
    return ["setpriv", f"--reuid={NOBODY}", "--securebits=+no_setuid_fixup", *files]
