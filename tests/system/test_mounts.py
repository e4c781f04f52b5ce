"""Resolving a path stops before a mount that it was told to avoid, however the path leads there."""

import errno
import os

import pytest

from supervisord_agent.system import mounts


def test_every_way_into_a_mount_is_seen_and_no_other(tmp_path):
    root = os.fsencode(tmp_path.resolve())
    for name in ("far/sub", "farther/sub"):
        (tmp_path / name).mkdir(parents=True)
    links = {"whole": f"{tmp_path}/far", "farther/up": "../far", "deep": "farther/sub", "o": "o"}
    for name, target in links.items():
        (tmp_path / name).symlink_to(target)

    def resolve(path):
        return mounts.real_directory(root + path, avoid={root + b"/far"})

    for path in (b"/far/sub", b"//./far/sub", b"/whole/sub", b"/deep/../up/sub"):
        with pytest.raises(mounts.EntersMount) as entering:
            resolve(path)
        assert entering.value.args == (root + b"/far", root + b"/far/sub")
    assert resolve(b"/deep/..") == root + b"/farther"
    with pytest.raises(OSError, match=os.strerror(errno.ELOOP)):
        resolve(b"/o")
