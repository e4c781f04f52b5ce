"""The `sva` command: it talks to the daemon through the public client."""

import gc
import sys
from typing import NoReturn

from supervisord_agent._version import __version__


def main() -> NoReturn:
    # It runs for every exchange, so skip our imports.
    if len(sys.argv) > 3 and sys.argv[1] == "piece":
        from supervisord_agent.remote import piece

        sys.exit(piece.main(*sys.argv[2:]))
    gc.disable()  # Imports leave little garbage. `program.sva` turns collection back on.
    _require_own_client()
    from .program import run

    run()


def _require_own_client() -> None:
    """The client's own package holds the same files as ours, so pip can replace or remove them."""
    try:
        from supervisord_agent_client import __version__ as found
    except ImportError as error:
        if error.name != "supervisord_agent_client":
            raise
        found = "missing"
    if found != __version__:
        print(
            f"sva: This is version {__version__}, but its client is {found}. Installing or "
            "removing supervisord-agent-client does that. In sva's clone, run "
            "`pip install --force-reinstall .`.",
            file=sys.stderr,
        )
        sys.exit(125)
