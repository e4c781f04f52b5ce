"""A FUSE file system that stops answering, in a mount namespace that only the daemon enters."""

import errno
import os
import struct
import subprocess
import threading
from contextlib import suppress

from tests.faults.surroundings import start_daemon_under
from tests.needs import require

LOOKUP, FORGET, GETATTR, INIT, INTERRUPT, BATCH_FORGET = 1, 2, 3, 26, 36, 42
ACCESS = 34


class HangingMount:
    """Every name in it that starts with "dir" is a directory.

    While it hangs, it reads requests and answers none, as sshfs does when its network has gone.
    Not even SIGKILL ends a process that waits for such an answer.
    """

    def __init__(self, box):
        require(os.geteuid() == 0 and os.access("/dev/fuse", os.W_OK), "root and /dev/fuse")
        self._box = box
        self.path = box.root / "a mount"
        self.path.mkdir()
        self.unanswered = []
        self._hangs = False
        self._turn = threading.Lock()
        self._holder = subprocess.Popen(
            ["unshare", "--mount", "sh", "-c", "echo; exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        box.cleanup.enter_context(self._holder)
        require(self._holder.stdout.readline(), "mount namespaces")
        self.enter = ["nsenter", f"--target={self._holder.pid}", "--mount"]

    def start_daemon(self):
        start_daemon_under(self._box, *self.enter)

    def mount(self):
        self._device = os.open("/dev/fuse", os.O_RDWR)
        options = f"fd={self._device},rootmode=40000,user_id=0,group_id=0"
        mount = ["mount", "-i", "-t", "fuse", "-o", options, "test", self.path]
        subprocess.run([*self.enter, *mount], pass_fds=[self._device], check=True)
        threading.Thread(target=self._serve, daemon=True).start()

    def hang(self):
        self._hangs = True

    def recover(self):
        with self._turn:
            self._hangs = False
            while self.unanswered:
                self._answer(self.unanswered.pop())

    def _serve(self):
        with suppress(OSError):  # The namespace has gone, and the mount with it.
            while request := os.read(self._device, 1 << 20):
                if struct.unpack_from("II", request)[1] not in (FORGET, BATCH_FORGET, INTERRUPT):
                    with self._turn:
                        (self.unanswered.append if self._hangs else self._answer)(request)
        os.close(self._device)

    def _answer(self, request):
        _, operation, number, node = struct.unpack_from("IIQQ", request)
        error, body = 0, b""
        if operation == INIT:
            body = struct.pack("II12xI40x", 7, 31, 4096)
        elif operation == LOOKUP and request[40:].startswith(b"dir"):
            child = hash((node, request[40:])) % 2**32 + 2
            body = struct.pack("Q32x", child) + _attributes(child)
        elif operation == GETATTR:
            body = bytes(16) + _attributes(node)
        elif operation != ACCESS:
            error = errno.ENOENT if operation == LOOKUP else errno.ENOSYS
        with suppress(FileNotFoundError):  # Its caller has gone.
            os.write(self._device, struct.pack("IiQ", 16 + len(body), -error, number) + body)


def _attributes(node):
    return struct.pack("Q52xII20x", node, 0o40755, 2)
