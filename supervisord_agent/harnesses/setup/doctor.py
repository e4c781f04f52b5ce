"""What `sva doctor` checks in the harnesses."""

from collections.abc import Iterator

from supervisord_agent.systemd.doctor import Check
from supervisord_agent_client import SvaError

from .plugins import PLUGINS


def examine_plugins() -> Iterator[Check]:
    """One check for each harness that sva was installed in."""
    for name, plugin in PLUGINS.items():
        if not plugin.folder.exists():
            continue
        try:
            fault = plugin.fault()
        except (SvaError, OSError, ValueError, KeyError) as error:
            fault = f"Cannot check: {error}"
        if fault is None:
            yield Check(name, "ok", "Its plugin is installed and enabled.", None)
        else:
            fix = f"Run `sva setup {name} --install` with your options, or `--uninstall`."
            yield Check(name, "fail", fault, fix)
