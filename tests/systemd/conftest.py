"""Stand-ins for systemd's programs, so that no test commands the machine's own manager.

What the real ones do with our units is for `python -m tests.vm`.
"""

import os

import pytest


class Tools:
    def __init__(self, folder):
        self._folder = folder
        folder.mkdir()
        (folder / "calls").touch()

    def define(self, name, script=""):
        tool = self._folder / name
        tool.write_text(f'#!/bin/bash\necho {name} "$@" >> {self._folder}/calls\n{script}\n')
        tool.chmod(0o755)

    def calls(self):
        return (self._folder / "calls").read_text().replace(" --no-ask-password", "").splitlines()


@pytest.fixture
def tools(box, monkeypatch):
    """They come first in PATH, and HOME is an empty folder."""
    tools = Tools(box.root / "tools")
    enable = (
        "cd ~/.config/systemd/user; mkdir -p a.wants; for u in ${@:4}; do touch a.wants/$u; done"
    )
    tools.define("systemctl", f"if [ $3 = enable ]; then {enable}; fi")
    tools.define("loginctl", "echo no")
    (box.root / "user").mkdir()
    monkeypatch.setenv("HOME", str(box.root / "user"))
    monkeypatch.setenv("PATH", f"{box.root / 'tools'}{os.pathsep}{os.environ['PATH']}")
    return tools
