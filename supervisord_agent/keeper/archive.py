"""The launcher's code, which the daemon packs when it starts.

A launcher may have to start days later, after an upgrade has replaced the files. It imports from
this archive, so that keepers always run their own daemon's version.
"""

import marshal
import os
import sys
from importlib.machinery import SourceFileLoader
from importlib.util import MAGIC_NUMBER
from pathlib import Path
from zipfile import ZipFile

from supervisord_agent.system import linux

_PACKAGE = Path(__file__).parent.parent
_MODULES = ("__init__.py", "system/*.py", "files/*.py", "keeper/**/*.py")
# A keeper passes the text of these to a new Python.
_SCRIPTS = ("enter_scope.py", "init.py")
_PYC_HEADER = MAGIC_NUMBER + bytes(12)
# It exits with the `errno` of a failure, so that the daemon can tell a shortage and wait it out.
_PROGRAM = """import errno, sys
sys.path.append(sys.argv.pop(1))
try:
    from supervisord_agent.keeper.launcher import main
    main()
except (OSError, MemoryError) as error:
    print("The launcher failed:", type(error).__name__, error, file=sys.stderr)
    sys.exit(getattr(error, "errno", errno.ENOMEM) or 1)"""


def pack() -> list[str]:
    """Returns the start of the launcher's command line, which works for any child of ours."""
    descriptor = linux.memfd_create(b"sva-launcher")
    with open(descriptor, "wb", closefd=False) as file, ZipFile(file, "w") as archive:
        for path in (path for pattern in _MODULES for path in _PACKAGE.glob(pattern)):
            name = str(path.relative_to(_PACKAGE.parent))
            if path.name in _SCRIPTS:
                archive.writestr(name, path.read_bytes())
            else:
                code = SourceFileLoader(name, str(path)).get_code(name)
                archive.writestr(f"{name}c", _PYC_HEADER + marshal.dumps(code))
    python = os.path.realpath(sys.executable)  # An upgrade may replace the whole venv.
    return [python, "-I", "-S", "-X", "utf8", "-c", _PROGRAM, f"/proc/self/fd/{descriptor}"]
