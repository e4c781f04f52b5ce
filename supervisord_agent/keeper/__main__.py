"""The launcher's program. Daemons of every release start it by this path, so it must not move.

They run it with `python -I -S`, which leaves even this package off the import path.
"""

import os
import sys

sys.path.append(os.path.abspath(f"{__file__}/../../.."))

from supervisord_agent.keeper.launcher import main

main()
