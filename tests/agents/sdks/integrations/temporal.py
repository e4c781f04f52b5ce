import socket
import subprocess
from contextlib import contextmanager

from tests.agents.sdks.exec_script import exec_into
from tests.agents.sdks.install import PROGRAMS, installed, python
from tests.agents.sdks.trial import PATIENCE
from tests.agents.sdks.workflow import WorkflowTrial
from tests.harness import until

MICROMAMBA = [
    "micromamba",
    "create",
    "--yes",
    "--quiet",
    "--override-channels",
    "-c",
    "conda-forge",
]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Integration(WorkflowTrial):
    plain_backend = "an activity on `subprocess`"

    def set_up(self):
        self.box.cleanup.enter_context(self.server())
        return [python(), PROGRAMS / "temporal_worker.py", self.backend]

    @contextmanager
    def server(self):
        folder = installed([*MICROMAMBA, "--prefix=./conda", "temporalio-cli=1.7.0"])
        temporal, port = folder / "conda/bin/temporal", free_port()
        self.env["TEMPORAL_ADDRESS"] = f"127.0.0.1:{port}"
        start = ["server", "start-dev", "--headless", "--ip=127.0.0.1", f"--port={port}"]
        start += ["--namespace=other", "--dynamic-config-value=activity.enableStandalone=true"]
        start += ["--dynamic-config-value=frontend.enableServerVersionCheck=false"]
        quietly = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        env = self.env | {"TEMPORAL_VERSION_CHECK_DISABLED": "1"}

        def is_ready():
            assert server.poll() is None, "Temporal's server has exited."
            listing = [temporal, "workflow", "list", "--namespace=other"]
            return subprocess.run(listing, env=env, **quietly).returncode == 0

        with subprocess.Popen([temporal, *start], env=env, **quietly) as server:
            try:
                until(is_ready, PATIENCE)
                yield
            finally:
                server.kill()

    def further_scenes(self):
        return [
            self.a_retry_on_another_machine,
            self.a_retry_on_another_box,
            self.a_local_activity_on_another_box,
            self.retries_resets_and_cancels,
        ]

    def a_retry_on_another_machine(self):
        """The second worker has only an exec into the first one's box."""
        gate = self.kill_in_the_command("moved")
        (elsewhere := self.box.root / "elsewhere").mkdir()
        env = {"HOME": str(elsewhere), "SVA_HOME": "", "SVA_VIA": str(exec_into(self.box))}
        with self.running("moved", cwd=elsewhere, env=env):
            gate.open()
            self.check_one_run("moved")

    def a_retry_on_another_box(self, chat="strayed"):
        """It fails there. A worker with the first box gets the result, also after a restart."""
        env = self.other_box(chat)
        self.kill_in_the_command(chat).open()
        with self.running(chat, env=env):
            self.until(lambda: "WrongBox" in self.result() or len(self.runs(chat)) > 1)
            assert len(self.runs(chat)) == 1
        self.box.restart_daemon()
        with self.running(chat):
            self.check_one_run(chat)

    def a_local_activity_on_another_box(self):
        self.a_retry_on_another_box("local")

    def retries_resets_and_cancels(self):
        other, clone = self.other_box("other"), self.other_box("clone", cloned=True)
        self.pytest("temporal_keys.py", OTHER_HOME=other["SVA_HOME"], CLONE_HOME=clone["SVA_HOME"])
