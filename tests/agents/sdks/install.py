"""Installs the real SDKs under `$XDG_CACHE_HOME/sva-sdks`, and makes the argv of a program."""

import fcntl
import hashlib
import shutil
import subprocess
import sys
from pathlib import Path

from supervisord_agent_client.home import xdg_folder

CLONE = Path(__file__).parents[3]
RECIPES = CLONE / "docs/recipes"
PROGRAMS = Path(__file__).with_name("programs")
CACHE = xdg_folder("XDG_CACHE_HOME", ".cache").with_name("sva-sdks")
PYPI = [
    "anthropic==2.25.0",
    "dbos==3.9.0",
    "deepagents==0.7.32",
    "langchain-tests==1.1.9",
    "langgraph-checkpoint-sqlite==3.2.0",
    "openai==3.77.0",
    "openai-agents==0.30.0",
    "temporalio==1.38.0",
    f"--editable={CLONE / 'client'}[tools]",
]
NPM = [
    "@anthropic-ai/sdk@1.25.0",
    "@modelcontextprotocol/client@2.6.0",
    "@types/node@20",
    "tsx@4.23.16",
    "typescript@7.1.2",
]


def installed(*commands):
    """The folder in which `commands` have run. Other commands get another folder."""
    folder = CACHE / hashlib.sha256(repr(commands).encode()).hexdigest()[:12]
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "installed").exists():
            for command in commands:
                subprocess.run(command, cwd=folder, stdout=sys.stderr, check=True)
            (folder / "installed").touch()
    return folder


def python(packages=PYPI):
    """An interpreter that has `packages`."""
    venv = [sys.executable, "-m", "venv", "."]
    pip = ["bin/python", "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    return installed(venv, [*pip, "--no-compile", *packages]) / "bin/python"


def typescript(source):
    """Checks the types of a program, and returns the argv that runs it."""
    npm = ["npm", "install", "--prefix=.", "--no-package-lock", "--no-audit", "--ignore-scripts"]
    folder = installed(npm + NPM)
    program = shutil.copy(source, folder)  # Node looks for packages beside the program.
    tsc = ["node_modules/.bin/tsc", "--noEmit", "--strict", "--skipLibCheck", "--types", "node"]
    subprocess.run([*tsc, "--module", "nodenext", source.name], cwd=folder, check=True)
    return [shutil.which("node"), "--import", folder / "node_modules/tsx/dist/loader.mjs", program]
