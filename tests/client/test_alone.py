"""The client's own package, in a Python that has only its dependencies."""

import os
import shlex
import subprocess
import venv
from importlib.util import find_spec
from pathlib import Path
from zipfile import ZipFile

import pytest
from hatchling.builders.wheel import WheelBuilder

from tests.client.ssh.sshd import far, write_script  # noqa: F401
from tests.fleet.conftest import bare_site, site  # noqa: F401
from tests.harness import SVA

ROOT = Path(__file__).parents[2]
RUN = """
from supervisord_agent_client import Client
with Client() as sva:
    print(sva.run("echo ran $WHERE", wait=None).tail, end="")
"""
TOOLS = """
from supervisord_agent_client import AsyncClient, adapter, tools
tools.AgentTools(AsyncClient())
"""
NATS = ["nats", "nkeys", "nacl", "_cffi_backend"]


class Alone:
    def __init__(self, folder):
        venv.create(folder, symlinks=True)
        self._python = folder / "bin/python"
        (self._packages,) = folder.glob("lib/*/site-packages")
        (wheel,) = WheelBuilder(str(ROOT / "client")).build(directory=folder, versions=["standard"])
        with ZipFile(wheel) as files:
            files.extractall(self._packages)
        self.add("msgspec", "zmq")

    def add(self, *packages):
        for name in packages:
            file = Path(find_spec(name).origin)
            source = file.parent if file.name == "__init__.py" else file
            (self._packages / source.name).symlink_to(source)

    def run(self, program, **variables):
        """Its output, or its last words. It runs in the clone, where the daemon's source is."""
        ran = subprocess.run(
            [self._python, "-c", program],
            cwd=ROOT,
            env=os.environ | variables,
            capture_output=True,
            text=True,
        )
        return ran.stderr.splitlines()[-1] if ran.returncode else ran.stdout


@pytest.fixture
def alone(box):
    return Alone(box.root / "alone")


def test_it_starts_the_sva_on_the_path_and_needs_none_once_a_daemon_runs(box, alone):
    nothing = str(box.work)
    assert "Install supervisord-agent" in alone.run(RUN, PATH=nothing)
    write_script(box.root / "bin/sva", f'exec {shlex.join(SVA)} "$@"')
    assert alone.run(RUN, PATH=f"{box.root}/bin:{os.defpath}") == "ran\n"
    assert alone.run(RUN, PATH=nothing) == "ran\n"


@pytest.mark.parametrize(
    ("program", "extra", "packages"),
    [
        (TOOLS, "tools", ["tree_sitter", "tree_sitter_bash"]),
        ("import supervisord_agent_client.fleet", "nats", NATS),
    ],
    ids=["tools", "nats"],
)
def test_a_missing_extra_is_named_and_is_all_that_is_missing(alone, program, extra, packages):
    assert f"pip install './client[{extra}]'" in alone.run(program)
    alone.add(*packages)
    assert alone.run(program) == ""


@pytest.mark.slow
def test_it_works_over_ssh(far, alone):  # noqa: F811
    assert alone.run(RUN, SVA_HOST=far.host) == "ran far\n"


@pytest.mark.slow
def test_it_works_over_nats(site, alone):  # noqa: F811
    site.start_control(env=os.environ | {"WHERE": "one"})
    assert "client[nats]" in alone.run(RUN, SVA_HOST=site.fleet.host("one"))
    alone.add(*NATS)
    assert alone.run(RUN, SVA_HOST=site.fleet.host("one")) == "ran one\n"
