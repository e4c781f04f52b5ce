"""Real nats-server processes on loopback, set up by `sva fleet config`."""

import asyncio
import json
import os
import shutil
import socket
import subprocess
from contextlib import ExitStack, suppress
from functools import cache

from nats.aio.client import ServerVersion
from nats.errors import Error
from nats.js.errors import NotFoundError

from supervisord_agent.remote import server_config
from supervisord_agent_client import Unavailable
from supervisord_agent_client._remote.nats.address import parse
from supervisord_agent_client._remote.nats.connection import Outdated, check_version, connected
from tests.harness import until

NEEDED = "nats-server 2.10.27, 2.11.1 or later on PATH. `.ci/nats-server FOLDER` fetches one"


@cache
def program():
    """The first nats-server that a fleet accepts. Debian's is where a user's PATH does not look."""
    for folder in [*os.get_exec_path(), "/usr/sbin"]:
        if path := shutil.which("nats-server", path=folder):
            version = subprocess.check_output([path, "--version"], text=True).split()[-1]
            with suppress(Outdated):
                check_version(path, ServerVersion(version.removeprefix("v")))
                return os.path.abspath(path)
    return None


def free_ports(count):
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [each.getsockname()[1] for each in sockets]


class Server:
    def __init__(self, folder, name, port, config):
        self.port = port
        self.log = folder / f"{name}.log"
        self.process = None
        self._folder = folder
        self._command = [program(), "--config", f"{name}.conf"]
        self._command += ["--addr", "127.0.0.1", "--port", str(port)]
        config = f"server_name: {name}\n" + config.replace('"data"', f'"data-{name}"')
        (folder / f"{name}.conf").write_text(config.replace('"accounts"', f'"accounts-{name}"'))

    def start(self):
        self.log.touch()
        earlier = self._times("Server is ready")
        with self.log.open("a") as log:
            self.process = subprocess.Popen(self._command, cwd=self._folder, stderr=log)
        until(lambda: self._times("Server is ready") > earlier or self.process.poll() is not None)
        assert self.process.poll() is None, self.log.read_text()

    def kill(self):
        if self.process is not None:
            self.process.kill()
            self.process.wait()

    def _times(self, text):
        return self.log.read_text().count(text)


class Servers(ExitStack):
    """One server or a cluster. `config` replaces the shipped one, and `extra` adds to it."""

    def __init__(self, folder, boxes=(), *, count=1, config=None, extra=""):
        super().__init__()
        assert program(), f"This needs {NEEDED}."
        self.folder = folder
        self.signing_key = folder / "signing.key"
        self.has_users = config is None
        server_config.write(folder, boxes)
        config = f"{config or (folder / 'server.conf').read_text()}\n{extra}\n"
        ports = free_ports(2 * count)
        routes = json.dumps([f"nats://127.0.0.1:{port}" for port in ports[count:]])
        self.all = []
        for number in range(count):
            listen = f"127.0.0.1:{ports[count + number]}"
            cluster = f'cluster {{ name: sva, listen: "{listen}", routes: {routes} }}'
            settings = config + cluster if count > 1 else config
            self.all.append(Server(folder, f"n{number}", ports[number], settings))
            self.callback(self.all[-1].kill)
        self.place = ",".join(f"127.0.0.1:{server.port}" for server in self.all)

    def start(self):
        """On a busy machine, a new cluster sometimes leaves a server out for good. Start anew."""
        for _ in range(5):
            for server in self.all:
                server.start()
            if len(self.all) == 1 or self._has_formed_within(15):
                return self
            for server in self.all:
                server.kill()
            for data in self.folder.glob("data-*"):
                shutil.rmtree(data)
        raise AssertionError(f"The cluster did not form. See the logs in {self.folder}.")

    def _has_formed_within(self, seconds):
        async def replicate(connection):
            await connection.jetstream.add_stream(name="probe", num_replicas=len(self.all))
            return await connection.jetstream.delete_stream("probe")

        def has_formed():
            with suppress(Error, Unavailable):
                return self.use(replicate)

        with suppress(AssertionError):
            return until(has_formed, seconds)

    def password(self, user):
        lines = (self.folder / "passwords" / user).read_text().splitlines()
        return "~".join(line for line in lines if line and not line.startswith("-"))

    def url(self, user="harness", server=None):
        login = f"{user}:{self.password(user)}@" if self.has_users else ""
        return f"nats://{login}{f'127.0.0.1:{server.port}' if server else self.place}"

    def use(self, act, user="harness", server=None):
        """Await `act(connection)`, as a client in any language could."""

        async def run():
            async with connected(parse(self.url(user, server), with_box=False)) as connection:
                return await act(connection)

        return asyncio.run(run())

    def stream(self, server=None):
        """The JSON of every message in the stream, or in one server's replica of it."""

        async def read(connection):
            state = (await connection.jetstream.stream_info("SVA")).state
            messages = []
            for number in range(state.first_seq, state.last_seq + 1) if state.messages else ():
                with suppress(NotFoundError):
                    found = await connection.jetstream.get_msg("SVA", number, direct=bool(server))
                    messages.append(json.loads(found.data))
            return messages

        return self.use(read, server=server)
