import os
import shlex
import shutil

import click

from supervisord_agent.harnesses import profiles
from supervisord_agent.harnesses.setup.choices import Choices
from supervisord_agent.harnesses.setup.plugin import Plugin, plugins
from supervisord_agent_client import Invalid, SvaError
from supervisord_agent_client.home import Home
from supervisord_agent_client.hosts import Argv, Route, choose_route, is_nats
from supervisord_agent_client.text import one_line

from ..display.printing import given, print_json
from ..options import json_option
from .agents import connection_options, sandbox_options

_PLUGINS = plugins()
_NAMES = [*_PLUGINS]
_NAMES += [name for name in profiles.NAMES if name not in _NAMES and profiles.load(name).has_setup]


@click.command()
@click.argument("harness", type=click.Choice(_NAMES, case_sensitive=False), required=False)
@click.option("--install", is_flag=True, help="Install sva's plugin. It is safe to repeat.")
@click.option("--uninstall", is_flag=True, help="Remove sva from the harness.")
@click.option("--trust", is_flag=True, help="Let the model run commands without asking you.")
@click.option("--beside", is_flag=True, help="Only add sva's tools, beside the harness's shell.")
@sandbox_options
@connection_options
@json_option
def setup(
    harness: str | None,
    install: bool,
    uninstall: bool,
    trust: bool,
    beside: bool,
    sandbox: str | None,
    writable: tuple[str, ...],
    owner: str | None,
    home: str | None,
    host: str | None,
    via: str | None,
) -> int:
    """Put sva into a harness, or with no name, into every one on PATH.

    Without --install or --uninstall, it changes nothing and prints what to add by hand.
    """
    if install and uninstall:
        raise Invalid("Give --install or --uninstall, not both.")
    route = choose_route(host or None, via)
    is_remote = route is not None
    beside = beside or is_remote  # A harness's own shell runs on this machine.
    choices = Choices(
        _connection(owner, home, route), _sandbox(sandbox, writable, is_remote), trust, beside
    )
    if not (install or uninstall):
        if harness is None:
            raise Invalid(
                f"Add --install, or name a harness to print its set-up: {', '.join(_NAMES)}."
            )
        steps = profiles.load(harness).printed_setup(choices)
        if given.json:
            print_json({"steps": [step._asdict() for step in steps]})
        else:
            click.echo("\n\n".join(f"# {step.instruction}:\n{step.text}" for step in steps))
            if trust:
                click.echo("\n# Your rules for the harness's own shell will not apply to sva's.")
        return 0
    reports = [
        _carry_out(plugin, choices if install else None) for plugin in _plugins(harness, install)
    ]
    if given.json:
        print_json({"harnesses": reports})
    elif install and any(report["error"] is None for report in reports):
        click.echo("Restart the harness to use sva.")
    return 1 if any(report["error"] for report in reports) else 0


def _connection(owner: str | None, home: str | None, route: Route | None) -> list[str]:
    host = route if isinstance(route, str) else None
    via = shlex.join(route.words) if isinstance(route, Argv) else None
    if route is None and (home is not None or os.environ.get("SVA_HOME")):
        home = str(Home(home))
    if host and is_nats(host):
        from supervisord_agent_client._remote.nats.address import parse

        host = parse(host, with_box=True).url_without_secret()
    flags = {"owner": owner, "home": home, "host": host, "via": via}
    return [f"--{name}={value}" for name, value in flags.items() if value]


def _sandbox(mode: str | None, writable: tuple[str, ...], is_remote: bool) -> list[str]:
    if mode is None:
        if writable:
            raise Invalid("--writable describes a sandbox. Give --sandbox too.")
        return []
    if not is_remote:
        from supervisord_agent.keeper.sandbox import probe  # Imported late: it needs Linux.

        # Make them absolute, because the server starts in other directories.
        writable = tuple(os.path.abspath(os.path.expanduser(path)) for path in writable)
        if missing := [path for path in writable if not os.path.exists(path)]:
            raise Invalid(f"{missing[0]} does not exist, so every job would fail. Create it first.")
        if obstacle := probe.obstacle(mode == "offline"):
            raise Invalid(f"Cannot enforce the sandbox, so every job would be refused: {obstacle}")
    return [f"--sandbox={mode}", *(f"--writable={path}" for path in writable)]


def _plugins(harness: str | None, install: bool) -> list[Plugin]:
    if harness in _PLUGINS:
        return [_PLUGINS[harness]]
    if harness:
        raise Invalid(f"sva has no plugin for {harness}. `sva setup {harness}` prints a set-up.")
    found = [
        plugin
        for plugin in _PLUGINS.values()
        if shutil.which(plugin.program) or (not install and plugin.folder.exists())
    ]
    if not found:
        programs = ", ".join(plugin.program for plugin in _PLUGINS.values())
        raise Invalid(f"None of {programs} is on PATH. Install one, and try again.")
    return found


def _carry_out(plugin: Plugin, choices: Choices | None) -> dict[str, object]:
    """Install, or with no choices uninstall. A failure does not stop other harnesses."""
    changes: list[str] = []
    failure = granted = None
    try:
        changes.extend(plugin.install(choices) if choices else plugin.uninstall())
        granted = choices and plugin.what_is_granted(choices)
    except SvaError as error:
        failure = str(error)
    except OSError as error:
        failure = f"{error}. No file is left half written. Mend that, and try again."
    if not given.json:
        for change in filter(None, [*changes, granted]):
            click.echo(f"{plugin.name}: {one_line(change)}")
        if failure:
            click.echo(f"{plugin.name}: {one_line(failure)}", err=True)
        elif not changes:
            click.echo(f"{plugin.name}: Nothing was changed.")
    return {"harness": plugin.name, "changes": changes, "granted": granted, "error": failure}
