"""Another machine to test on: a real sshd on loopback, with a login and a home of its own.

    from tests.client.ssh.sshd import far

Nothing here reads or writes ~/.ssh. The `ssh` on the PATH becomes one with our own config.
"""

import getpass
import os
import shlex
import shutil
import socket
import subprocess
import threading
from contextlib import suppress
from pathlib import Path

import pytest

from supervisord_agent_client import Unavailable
from tests.harness import SVA, Box, until
from tests.needs import require

LOOPBACK = "127.0.0.1"
SSHD = shutil.which("sshd", path=f"{os.defpath}:/usr/sbin:/usr/local/sbin")


class Wire:
    """The network between the machines: a relay that can be cut, or fall silent."""

    def __init__(self, to_port):
        self.logins = 0
        self.up = True
        """While it is false, new connections are hung up on."""
        self._to_port = to_port
        self._silent = set()
        self._ends = []
        self._threads = []
        self._listener = socket.create_server((LOOPBACK, 0))
        self.port = self._listener.getsockname()[1]
        self._acceptor = self._start(self._accept)

    def cut(self):
        for end in list(self._ends):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def silence(self):
        """The open connections lose all that is sent, and nobody is told."""
        self._silent.update(self._ends)

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._acceptor.join()
        self.cut()
        for thread in self._threads:
            thread.join()
        for end in [self._listener, *self._ends]:
            end.close()

    def _start(self, work, *arguments):
        thread = threading.Thread(target=work, args=arguments, daemon=True)
        thread.start()
        return thread

    def _accept(self):
        with suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                if not self.up:
                    near.close()
                    continue
                self.logins += 1
                ends = near, socket.create_connection((LOOPBACK, self._to_port))
                self._ends += ends
                for source, sink in ends, ends[::-1]:
                    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    self._threads.append(self._start(self._carry, source, sink))

    def _carry(self, source, sink):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                if source not in self._silent:
                    sink.sendall(data)
        if source not in self._silent:
            with suppress(OSError):
                sink.shutdown(socket.SHUT_RDWR)


class Far(Box):
    """`host` logs in to `login_home`, whose profile makes `home` the daemon's and enters `work`."""

    host = "far"

    def __init__(self, near):
        root = near.root / "far"
        root.mkdir()
        super().__init__(root)
        self._near = near
        self.login_home = root / "login"
        self.sva = self.login_home / ".local/bin/sva"
        self.profile = self.login_home / ".profile"
        self.ssh_config = root / "ssh_config"
        self.bin = root / "bin"
        write_script(self.sva, f'exec {shlex.join(SVA)} "$@"')
        write_script(self.bin / "ssh", f'exec {shutil.which("ssh")} -F {self.ssh_config} "$@"')
        self.profile.write_text(
            f"export SVA_HOME={self.home} SVA_CONFIG={self.config} PATH={os.defpath} WHERE=far\n"
            f"cd {self.work}\n"
        )
        self.host_key, self.key = self.make_key("host_key"), self.make_key("key")
        (root / "known_hosts").write_text(f"* {Path(f'{self.host_key}.pub').read_text()}")
        self.ssh_config.write_text(
            f"Host *\nUser {getpass.getuser()}\nIdentityAgent none\nIdentitiesOnly yes\n"
            f"UserKnownHostsFile {root}/known_hosts\nGlobalKnownHostsFile /dev/null\n"
            "KexAlgorithms ecdh-sha2-nistp256\n"  # A tenth of the default's work.
        )
        self.wire = Wire(self.start_sshd())
        near.cleanup.callback(self.wire.close)
        self.alias(self.host)

    def make_key(self, name):
        path = self.root / name
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path], check=True)
        return path

    def alias(self, name, **settings):
        """Another name for this machine, with these settings before the usual ones."""
        settings = {
            "HostName": LOOPBACK,
            "Port": self.wire.port,
            "IdentityFile": self.key,
        } | settings
        block = "".join(f"{key} {value}\n" for key, value in settings.items())
        self.ssh_config.write_text(f"Host {name}\n{block}{self.ssh_config.read_text()}")
        return name

    def start_sshd(self, **settings):
        """One more way in, on the port that is returned."""
        if os.geteuid() == 0:
            os.makedirs("/run/sshd", 0o755, exist_ok=True)  # Root's sshd insists on it.
        # Held until sshd has bound it too, so that nobody else is given the port.
        with socket.socket() as reservation:
            reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            reservation.bind((LOOPBACK, 0))
            port = reservation.getsockname()[1]
            settings = {
                "ListenAddress": f"{LOOPBACK}:{port}",
                "HostKey": self.host_key,
                "AuthorizedKeysFile": f"{self.key}.pub",
                "AuthenticationMethods": "publickey",
                "StrictModes": "no",
                "PermitUserRC": "no",
                "PidFile": "none",
                "SetEnv": f"HOME={self.login_home} SHELL=/bin/bash PATH={os.defpath}",
            } | settings
            log = self.root / f"sshd-{port}.log"
            log.touch()
            options = [f"-o{key}={value}" for key, value in settings.items()]
            sshd = subprocess.Popen([SSHD, "-D", "-f", os.devnull, "-E", log, *options])
            self._near.cleanup.enter_context(sshd)
            self._near.cleanup.callback(sshd.terminate)
            until(lambda: "listening" in log.read_text() or sshd.poll() is not None)
        assert sshd.poll() is None, log.read_text()
        return port

    def add_to_profile(self, lines):
        self.profile.write_text(f"{self.profile.read_text()}{lines}\n")

    def client(self, owner=None, autostart=True, host=host, **options):
        """A client on this side, of the daemon over there."""
        return self._near.client(owner, autostart, host=host, **options)

    def start_daemon(self):
        super().start_daemon({"SVA_HOME": str(self.home), "SVA_CONFIG": str(self.config)})

    def shut_down(self):
        """The local box checks for leaked processes afterwards."""
        self.end_jobs()
        self.cleanup.close()


def log_in(client):
    """Retry until logged in: on a busy machine, a login can outlast a short `patience`."""

    def answered():
        with suppress(Unavailable):
            client.daemon_listens()
            return True

    until(answered)


def write_script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


@pytest.fixture
def far(box, monkeypatch):
    require(SSHD, "sshd, from openssh-server")
    far = Far(box)
    monkeypatch.setenv("PATH", str(far.bin), prepend=":")
    yield far
    monkeypatch.delenv("SVA_HOST", raising=False)
    far.shut_down()
    assert "Traceback" not in far.logs()
