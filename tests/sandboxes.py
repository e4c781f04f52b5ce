"""Commands that run their arguments in a sandbox, a container or another kernel."""

import shutil
import subprocess
from functools import cache

from tests.harness import SVA
from tests.needs import require

PID_NAMESPACE = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
GVISOR = ["runsc", "--network=none", "do"]


@cache
def _works(*prefix):
    tried = shutil.which(prefix[0]) and subprocess.run(
        [*prefix, "true"], stdin=subprocess.DEVNULL, capture_output=True, timeout=60
    )
    return bool(tried) and tried.returncode == 0


def usable(prefix):
    require(_works(*map(str, prefix)), f"{prefix[0]}, and the right to use it")
    return prefix


def bubblewrap(box, *flags):
    """A read-only root with its own network. It can write to the home and to a private `work`."""
    box.home.mkdir(mode=0o700, exist_ok=True)
    mounts = ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"]
    mounts += ["--bind", box.home, box.home, "--tmpfs", box.work]
    return usable(["bwrap", *mounts, "--unshare-net", *flags])


def sva_in(prefix, *arguments, **options):
    command = [*map(str, prefix), *SVA, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, **options)
