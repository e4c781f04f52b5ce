"""What `pip install` asks for, on glibc and on musl."""

from importlib.metadata import distributions
from pathlib import Path
from unittest import mock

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
