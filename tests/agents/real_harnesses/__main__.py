"""Install the real harnesses from npm, and try `sva setup --install` on each with a scripted model.

    python -m tests.agents.real_harnesses [HARNESS...] [terminal | headless]

Each trial runs in a network namespace that has only loopback, so no harness can call home.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

from .programs import PROGRAMS

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "sva-harnesses")
MODES = ("terminal", "headless")
CHECKS = (
    *("install", "a long job", "12 staggered jobs", "two conversations", "a service"),
    *("typing while a job runs", "uninstall"),
)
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


def try_one(name, mode):
    log = CACHE / f"{name}-{mode}.log"
    with log.open("w") as output:
        trial = [sys.executable, "-m", f"{__package__}.trial", name, mode]
        done = subprocess.run([*ISOLATED, *trial], stdout=output, stderr=output)
    passed = dict(re.findall(r"PASSED (.*): (.*)", log.read_text(errors="replace")))
    cells = [passed.get(check, "FAILED" if done.returncode else "-") for check in CHECKS]
    print(f"| {name}, {mode} | {' | '.join(cells)} |", flush=True)
    return done.returncode == 0


def main(words):
    if unknown := set(words) - {*PROGRAMS, *MODES}:
        sys.exit(f"{unknown.pop()!r} is none of {', '.join([*PROGRAMS, *MODES])}.")
    install()
    print(f"| harness | {' | '.join(CHECKS)} |\n{'| --- ' * (1 + len(CHECKS))}|", flush=True)
    names = [name for name in PROGRAMS if name in words] or PROGRAMS
    modes = [mode for mode in MODES if mode in words] or MODES
    outcomes = [try_one(name, mode) for name in names for mode in modes]
    print(f"\nThe logs are in {CACHE}.")
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
