"""The four ways from a runner to a bare box. Each passes through a wire that can be cut."""

import getpass
import os
import shlex
import shutil
import socket
import subprocess
import threading
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass

from supervisord_agent_client.fleet import Fleet
from tests.boxes.bare import BareBox
from tests.client.ssh.sshd import LOOPBACK, SSHD, write_script
from tests.fleet.servers import Servers
from tests.harness import until

BEFORE, AFTER, MID_REPLY = "cut before it arrived", "cut after it ran", "cut in mid-reply"
# On every transport, a ping or its answer is shorter than this.
_LONGER_THAN_A_PING = 300


class Listener:
    """Serves each connection on a thread of its own."""

    def __init__(self, serve):
        self._serve = serve
        self._socket = socket.create_server((LOOPBACK, 0))
        self.port = self._socket.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        with self._socket:
            self._socket.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with suppress(OSError):
            while True:
                connection = self._socket.accept()[0]
                threading.Thread(target=self._run, args=[connection], daemon=True).start()

    def _run(self, connection):
        with connection, suppress(OSError):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._serve(connection)


@dataclass
class Cut:
    kind: str
    is_due: Callable[[], bool]
    when_made: Callable[[], None]
    spared: int = 0
    """How many bytes get through first."""
    is_silent: bool = False
    """The runner is not told, and its connection stays open."""


class Wire(Listener):
    """Passes bytes between the runner and a port, until it has made the `cut` that it is given."""

    def __init__(self, to_port):
        self.cut = None
        self._to_port = to_port
        self._lock = threading.Lock()
        super().__init__(self._connect)

    def _connect(self, near):
        with socket.create_connection((LOOPBACK, self._to_port)) as far:
            far.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            made = []
            back = threading.Thread(target=self._carry, args=[far, near, True, made], daemon=True)
            back.start()
            self._carry(near, far, False, made)
            back.join()

    def _carry(self, source, sink, is_reply, made):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                if made:
                    continue
                if cut := self._take_cut(data, is_reply):
                    made.append(cut)
                    cut.when_made()
                    sink.sendall(data[: len(data) // 2] if cut.kind == MID_REPLY else b"")
                    if not cut.is_silent:
                        break
                else:
                    sink.sendall(data)
        if not (is_reply and made and made[0].is_silent):
            with suppress(OSError):
                sink.shutdown(socket.SHUT_RDWR)

    def _take_cut(self, data, is_reply):
        with self._lock:
            cut = self.cut
            if cut is None or is_reply == (cut.kind == BEFORE):
                return None
            if (cut.kind != AFTER and len(data) < _LONGER_THAN_A_PING) or not cut.is_due():
                return None
            cut.spared -= len(data)
            if cut.spared >= 0:
                return None
            self.cut = None
            return cut


class Route(ExitStack):
    """A `box`, the `wire` to it, and the variables that its runner needs, as `env`."""

    def __init__(self, transport, folder):
        super().__init__()
        self.env = {}
        self._transport, self._folder = transport, folder

    def open(self):
        ways = {"stream": self._exec, "function": self._exec, "ssh": self._ssh, "nats": self._nats}
        self.wire = self.enter_context(closing(Wire(ways[self._transport]())))
        if self._transport == "ssh":
            with (self._folder / "ssh_config").open("a") as config:
                config.write(f"Port {self.wire.port}\n")
        if self._transport == "nats":
            self.env["SVA_NATS"] = self._servers.url(server=self.wire)

    def _boot(self, **options):
        self.box = self.enter_context(BareBox(self._folder / "box", **options))

    def _serve(self, command_for):
        """A port that runs a command on each connection, as inetd does."""

        def serve(connection):
            command = command_for(connection)
            subprocess.run(command, stdin=connection, stdout=connection, stderr=subprocess.DEVNULL)

        return self.enter_context(closing(Listener(serve))).port

    def _exec(self):
        """The service that dial.py talks to. The function's box starts with no daemon."""

        def command_for(connection):
            size = int.from_bytes(connection.recv(4, socket.MSG_WAITALL))
            words = connection.recv(size, socket.MSG_WAITALL) if size else b""
            if not 0 < size == len(words):
                raise ConnectionError
            return [*self.box.exec_argv, *words.split(b"\0")]

        self._boot(daemon=[] if self._transport == "stream" else None)
        return self._serve(command_for)

    def _ssh(self):
        """A gateway: this machine's sshd, whose forced command enters the box."""
        self._boot(daemon=[])
        folder, key = self._folder, self._folder / "key"
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
        (folder / "known_hosts").write_text(f"* {(folder / 'key.pub').read_text()}")
        (folder / "ssh_config").write_text(
            f"HostName {LOOPBACK}\nUser {getpass.getuser()}\nIdentityFile {key}\n"
            f"IdentityAgent none\nIdentitiesOnly yes\nUserKnownHostsFile {folder}/known_hosts\n"
            "GlobalKnownHostsFile /dev/null\nKexAlgorithms ecdh-sha2-nistp256\n"
        )
        (folder / "sshd_config").write_text(
            f"HostKey {key}\nAuthorizedKeysFile {key}.pub\nAuthenticationMethods publickey\n"
            f"StrictModes no\nPermitUserRC no\nSetEnv HOME={folder}\nForceCommand {folder}/enter\n"
        )
        enter = f'exec {shlex.join(self.box.exec_argv)} sh -c "$SSH_ORIGINAL_COMMAND"'
        write_script(folder / "enter", enter)
        write_script(folder / "bin/ssh", f'exec {shutil.which("ssh")} -F {folder}/ssh_config "$@"')
        self.env["PATH"] = f"{folder}/bin:{os.environ['PATH']}"
        os.makedirs("/run/sshd", 0o755, exist_ok=True)  # Root's sshd insists on it.
        sshd = [SSHD, "-i", "-f", folder / "sshd_config", "-E", folder / "sshd.log"]
        return self._serve(lambda _: sshd)

    def _nats(self):
        servers = self._servers = self.enter_context(Servers(self._folder / "nats")).start()
        with Fleet(servers.url(), signing_key=servers.signing_key) as fleet:
            url = fleet.add_box("box").url
            self._boot(daemon=["--relay", "--box=box", "--control"], env={"SVA_NATS": url})
            until(fleet.boxes)
        return servers.all[0].port
