"""Ways to run a command through bash: sva, and the floor that it is measured against."""

import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

import psutil

from supervisord_agent_client import Client
from supervisord_agent_client.home import Home
from tests.harness import SVA


def poll(condition, seconds=120):
    """The first true value. Each pause is a hundredth of the wait so far, so it adds only that."""
    began = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - began
        assert waited < seconds, f"still false after {seconds} s: {condition}"
        time.sleep(waited / 100)
    return value


class Runner:
    """`run` returns once the command is known to have succeeded. Any thread may call it."""

    def __init__(self, folder):
        self.folder = folder

    def start(self):
        pass

    def close(self):
        pass


class Floor(Runner):
    name = "floor"

    def run(self, command):
        subprocess.run(["bash", "-c", command], capture_output=True, check=True)


class Redirect(Floor):
    def run(self, command):
        # A new file each time, because ext4 flushes a truncated one when it is closed.
        with tempfile.NamedTemporaryFile(dir=self.folder, delete=False) as output:
            subprocess.run(["bash", "-c", command], stdout=output, check=True)


class Server(Runner):
    """A runner whose daemon is a child of this process."""

    process = None

    def launch(self, argv, listens, env=None):
        log = self.folder / "server.log"
        with log.open("a") as output:
            # In a session of its own, so that it is still there to be tidied after a Ctrl-C.
            self.process = psutil.Popen(
                argv, env=env, stdout=output, stderr=output, start_new_session=True
            )
        poll(lambda: listens() or self.process.poll() is not None)
        assert self.process.poll() is None, log.read_text()

    def close(self):
        if self.process is not None and self.process.poll() is None:
            self.process.terminate()
            self.process.wait(60)


class Sva(Server):
    name = "sva"
    client = None

    def __init__(self, folder, **settings):
        super().__init__(folder)
        self.home = Home(folder / "home")
        config = Path(folder, "config.toml")
        config.write_text("".join(f"{k} = {json.dumps(v)}\n" for k, v in settings.items()))
        self.environment = os.environ | {"SVA_HOME": str(self.home), "SVA_CONFIG": str(config)}

    def start(self):
        self.client = Client(home=self.home.path, autostart=False, patience=60)
        self.launch([*SVA, "daemon"], self.home.daemon_listens, self.environment)

    def run(self, command):
        job = self.client.run(command, wait=None)
        assert job.ok, job
        return job

    def resume(self):
        """Start the stopped daemon, and have it prove that it serves."""
        self.start()
        self.run("true")

    def kill(self):
        self.client.close()
        self.process.kill()
        self.process.wait(60)

    def close(self):
        if self.client is not None:
            self.client.close()
        super().close()
