"""Install the real harnesses from npm, and try `sva setup --install` on each with a scripted model.

    python -m tests.agents.real_harnesses [TRIAL...] [HARNESS...] [terminal | headless]

Each trial runs in a network namespace that has only loopback, so no harness can call home.
"""

import os
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

from . import trials
from .programs import PROGRAMS
from .stage import load

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "sva-harnesses")
MODES = ("terminal", "headless")
TRIALS = [each.name for each in pkgutil.iter_modules(trials.__path__)]
ISOLATED = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up; exec "$@"', "sh"]


def install():
    packages = [program.package for program in PROGRAMS.values()]
    receipt = CACHE / "installed"
    if not receipt.exists() or receipt.read_text().split() != packages:
        CACHE.mkdir(parents=True, exist_ok=True)
        subprocess.run(
            ["npm", "install", "--no-package-lock", "--prefix", CACHE, *packages], check=True
        )
        receipt.write_text("\n".join(packages))
    os.environ["PATH"] = f"{CACHE}/node_modules/.bin{os.pathsep}{os.environ['PATH']}"


def try_one(trial, name, mode):
    log = CACHE / f"{trial}-{name}-{mode}.log"
    with log.open("w") as output:
        argv = [sys.executable, "-m", f"{__package__}.stage", trial, name, mode]
        done = subprocess.run([*ISOLATED, *argv], stdout=output, stderr=output)
    passed = dict(re.findall(r"PASSED (.*?): (.*)", log.read_text(errors="replace")))
    cells = [
        passed.get(check, "FAILED" if done.returncode else "-") for check in load(trial).checks
    ]
    print(f"| {name}, {mode} | {' | '.join(cells)} |", flush=True)
    return done.returncode == 0


def main(words):
    if unknown := set(words) - set(known := [*TRIALS, *PROGRAMS, *MODES]):
        sys.exit(f"{unknown.pop()!r} is none of {', '.join(known)}.")
    install()

    def chosen(options):
        return [each for each in options if each in words] or options

    outcomes = []
    for trial in chosen(TRIALS):
        checks = load(trial).checks
        if names := [name for name in chosen(PROGRAMS) if name in load(trial).harnesses]:
            print(
                f"\n| {trial} | {' | '.join(checks)} |\n{'| --- ' * (1 + len(checks))}|", flush=True
            )
            outcomes += [try_one(trial, name, mode) for name in names for mode in chosen(MODES)]
    print(f"\nThe logs are in {CACHE}.")
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
