from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from supervisord_agent.cli.display.printing import print_json
from supervisord_agent.cli.options import home_option, json_option
from supervisord_agent.harnesses.setup.plugin import plugins
from supervisord_agent_client import SvaError
from supervisord_agent_client.home import Home
from supervisord_agent_client.platforms import require_linux
from supervisord_agent_client.text import one_line

if TYPE_CHECKING:
    from supervisord_agent.systemd.doctor import Check

_COLOURS = {"ok": "green", "warn": "yellow", "fail": "red"}


@click.command()
@home_option
@json_option
def doctor(home: str | None, as_json: bool) -> int:
    """Check the installation, and give the fix for each fault.

    Starts no daemon and repairs nothing. Exits 1 if a check fails, and 0 with only warnings.
    """
    require_linux()
    from supervisord_agent.systemd.doctor import examine

    checks = [*examine(Home(home)), *_examine_plugins()]
    healthy = all(check.status != "fail" for check in checks)
    if as_json:
        print_json({"ok": healthy, "checks": checks})
    else:
        for check in checks:
            status = click.style(f"{check.status:4}", fg=_COLOURS[check.status])
            click.echo(f"{status}  {check.name:11}  {one_line(check.detail)}")
            if check.fix is not None:
                click.echo(f"      {'fix':11}  {one_line(check.fix)}")
    return 0 if healthy else 1


def _examine_plugins() -> Iterator["Check"]:
    """One check for each harness that sva was installed in."""
    from supervisord_agent.systemd.doctor import Check

    for name, plugin in plugins().items():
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
