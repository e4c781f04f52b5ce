"""The `sva` command: it talks to the daemon through the public client."""

import gc
from typing import NoReturn


def main() -> NoReturn:
    gc.disable()  # Imports leave little garbage. `program.sva` turns collection back on.
    from .program import run

    run()
