"""What `pip install` asks for, on glibc, on musl and for the client alone."""

import subprocess
import sys
import tomllib
from importlib.metadata import distributions
from pathlib import Path
from unittest import mock
from zipfile import ZipFile

import pytest
from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize(
    ("platform", "wants_re2", "tag"),
    [
        ("manylinux_2_36_x86_64", True, "py3-none-any"),
        ("musllinux_1_2_x86_64", False, "py3-none-musllinux_1_2_x86_64"),
    ],
)
def test_re2_is_a_dependency_except_in_a_wheel_for_musl(platform, wants_re2, tag, tmp_path):
    with mock.patch("packaging.tags.platform_tags", return_value=["linux_x86_64", platform]):
        (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    (built,) = distributions(path=[wheel])
    assert wheel.endswith(f"-{tag}.whl")
    assert any(each.startswith("pyzmq") for each in built.requires)
    assert any(each.startswith("google-re2") for each in built.requires) == wants_re2


def test_the_whole_package_asks_for_all_that_the_client_does():
    """So `python -m tests.floors` tests the client's floors too."""
    whole = tomllib.loads((ROOT / "pyproject.toml").read_text())
    client = tomllib.loads((ROOT / "client/pyproject.toml").read_text())
    always = whole["tool"]["hatch"]["metadata"]["hooks"]["custom"]["always"]
    extras = client["project"]["optional-dependencies"]
    assert len(client["project"]["dependencies"]) <= 3
    assert {*client["project"]["dependencies"], *extras.pop("tools")} <= {*always}
    assert extras.items() <= whole["project"]["optional-dependencies"].items()
    assert client["project"]["requires-python"] == whole["project"]["requires-python"]
    assert client["build-system"] == whole["build-system"]


def test_sva_says_so_when_the_clients_own_package_has_changed_its_files(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with ZipFile(wheel) as files:
        files.extractall(tmp_path)

    def version():
        command = [sys.executable, "-m", "supervisord_agent", "--version"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert version().returncode == 0
    (tmp_path / "supervisord_agent_client/_version.py").write_text('__version__ = "9.0"')
    assert "its client is 9.0. Installing" in version().stderr
    (tmp_path / "supervisord_agent_client/__init__.py").write_text("")
    refused = version()
    assert (refused.returncode, "its client is missing" in refused.stderr) == (125, True)
