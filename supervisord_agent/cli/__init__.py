"""The `sva` command: an ordinary user of the client."""

import gc
from typing import NoReturn


def main() -> NoReturn:
    gc.disable()  # Imports make no garbage worth looking for. `sva` turns it on again.
    from .program import run

    run()
