"""Kill each SDK's program in the middle of a command and resume it, with and without sva.

    python -m tests.agents.sdks [NAME...]

Each NAME is a file in `integrations/`. The real SDKs are installed first. After that, all traffic
is on loopback. The programs get a home folder of their own, and none of your variables but PATH.
The table of outcomes goes to stdout.
"""

import os
import pkgutil
import sys
import tempfile
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

from supervisord_agent.system.linux import become_subreaper
from tests.agents.sdks import integrations
from tests.harness import Box

MODULES = {
    module.name.replace("_", "-"): f"{integrations.__name__}.{module.name}"
    for module in pkgutil.iter_modules(integrations.__path__)
}
HEADER = """\
| integration | its plain backend | resumed | with that backend | with sva |
| --- | --- | --- | --- | --- |"""


@contextmanager
def new_box():
    with tempfile.TemporaryDirectory() as scratch:
        box = Box(Path(scratch))
        os.environ.update(SVA_HOME=str(box.home), SVA_CONFIG=str(box.config))
        try:
            box.serve()
            yield box
        finally:
            box.shut_down()


def outcomes(name, integration, backend):
    def play(scene):
        outcome = scene()
        print(f"ok  {name}, {backend}: {scene.__name__.replace('_', ' ')}", file=sys.stderr)
        return outcome

    with new_box() as box:
        trial = integration(box, backend)
        play(trial.no_kill)
        early = play(trial.resumed_while_the_command_runs)
        late = play(trial.resumed_after_the_command_ended)
        if backend == "sva":
            for scene in trial.further_scenes():
                play(scene)
    return early, late


def rows(name):
    integration = import_module(MODULES[name]).Integration
    plain, sva = (outcomes(name, integration, backend) for backend in ("plain", "sva"))
    return [
        f"| {name} | {integration.plain_backend} | at once | {plain[0]} | {sva[0]} |",
        f"| | | after the command ended | {plain[1]} | {sva[1]} |",
    ]


def main(names):
    if unknown := set(names) - MODULES.keys():
        sys.exit(f"There is no integration {unknown.pop()!r}. Choose from: {', '.join(MODULES)}.")
    become_subreaper()
    for variable in [each for each in os.environ if each.startswith("SVA_")]:
        del os.environ[variable]
    print(HEADER, *[row for name in names or MODULES for row in rows(name)], sep="\n")


if __name__ == "__main__":
    main(sys.argv[1:])
