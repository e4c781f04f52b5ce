"""An exec into a trial's box, for a program that must not depend on its own machine."""

import os
import sys
from pathlib import Path

from tests.client.ssh.sshd import write_script


def exec_into(box):
    """A program that runs its arguments in `box`, with the box's directory and variables.

    As with `docker exec -i`, killing it only closes the command's stdin. The command goes on, under
    a parent that goes on too.
    """
    variables = (
        f"PATH={Path(sys.executable).parent}:{os.defpath} HOME={box.root} "
        f"SVA_HOME={box.home} SVA_CONFIG={box.config}"
    )
    relay = """bash -c '"$@" < <(exec cat 2> /dev/null); exit' exec"""
    script = f'cd {box.work}; exec /usr/bin/env -i {variables} setsid --fork --wait {relay} "$@"'
    write_script(box.root / "exec", script)
    return box.root / "exec"
