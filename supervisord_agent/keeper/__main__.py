"""Run as a file by `python -I -S`, which leaves even this package off the import path."""

# ruff: noqa: E402, F401
# The keeper's C modules are loaded first, so that its own objects are not strewn among theirs.
import _json
import _socket
import errno
import fcntl
import os
import resource
import select
import sys
import termios

sys.path.append(os.path.abspath(f"{__file__}/../../.."))

from supervisord_agent.keeper.packing import fill_holes

fill_holes()

from supervisord_agent.keeper.launcher import main

main()
