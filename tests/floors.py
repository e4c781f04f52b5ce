"""Runs smoke tests on the oldest version of all that sva depends on: `python -m tests.floors`.

The floors of Python and of its packages come from pyproject.toml, and those of bash and SQLite from
`prerequisites.py`. The client's own package has the same floors. micromamba fetches the programs
from conda-forge.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from supervisord_agent.prerequisites import OLDEST

ROOT = Path(__file__).parent.parent
BASHES = (OLDEST["bash"], "5.0")

# Every test that has a daemon uses aiosqlite, click, msgspec, psutil, pyzmq and uvloop.
PACKAGE_TESTS = [
    "agents/test_mcp.py::test_a_session_and_the_next_one",  # mcp
    "cli/test_completion.py",  # click
    "cli/test_errors.py",
    "cli/test_run.py::test_options_reach_the_job",
    "cli/test_schedule.py",  # cronsim
    "cli/test_table.py",  # rich
    "cli/test_top.py",  # textual
    "cli/test_up.py::test_the_files_are_read_as_editors_save_them",
    "client/adapter",  # anthropic, openai
    "client/integrations/test_deepagents.py",  # openai-agents cannot be imported on Python 3.11.0.
    "client/test_alone.py::test_it_starts_the_sva_on_the_path_and_needs_none_once_a_daemon_runs",
    "client/tools/test_guard.py",  # tree-sitter, hypothesis
    "client/tools/test_staleness.py::test_ignored_files_do_not_count",  # pathspec
    "client/tools/test_terminals.py::test_a_menu_is_a_prompt_and_is_shown_as_it_stands",  # pyte
    "daemon/output/test_search.py",  # google-re2
    "fleet/test_access.py::test_a_credentials_file_works",  # nats-py, nkeys
    "fleet/test_control.py::test_jobs_work_as_they_do_locally_whatever_their_size",
    "rules/test_cron.py",
    "rules/test_time_zones.py",  # tzdata
    "systemd/test_doctor.py::test_a_daemon_that_is_older_frozen_or_cut_off",  # psutil
    "test_packaging.py",  # hatchling
    # conda's Python, like uv's, is built for old systems, and lacks some of Linux's calls.
    "keeper/test_sandbox.py::test_it_has_no_capability_no_stray_descriptor_and_ordinary_signals",
    "systemd/test_systemd.py::test_a_job_never_runs_without_its_limits",
]
SQLITE_TESTS = [
    "compatibility/test_stored_homes.py::test_a_stored_home_opens_whole",
    "daemon/test_cleaner.py::test_keys_and_records_outlive_the_files_and_a_subscriber_is_told",
    "idle/test_idle.py::test_an_unread_result_is_busy_until_it_is_acknowledged",
    "idle/test_idle.py::test_an_exit_that_no_daemon_has_recorded_is_unread_and_frees_its_dependants",
    "store/test_costs.py",
    "store/test_queue_changes.py",
]
BASH_TESTS = [
    "cli/test_run.py::test_a_command_is_a_script_an_argv_or_stdin",
    "client/tools/test_remarks.py::test_a_failed_stage_of_a_pipeline_is_named",
    "client/tools/test_remarks.py::test_a_script_runs_the_same_while_its_pipelines_are_watched",
    "client/tools/test_directory_environments.py",
    "client/tools/test_session.py",
    "client/tools/test_users_shell.py",
    "daemon/output/test_secrets.py",
]

# Python was linked with a newer SQLite, and names functions that the old one lacks. So load both.
# Each function that the old one has is then taken from it.
USE_SQLITE = """
import ctypes
ctypes.CDLL("{python}/lib/libsqlite3.so.0")
ctypes.CDLL("{old}/lib/libsqlite3.so.0", ctypes.RTLD_GLOBAL)
"""
USE_BASH = "import os; os.defpath = '{old}/bin:' + os.defpath"


def floor(name: str, allowed: SpecifierSet) -> str:
    for each in allowed:
        if each.operator in (">=", "==", "~="):
            return each.version
    sys.exit(f"{name} has no floor. Give it one in pyproject.toml, with >=.")


def pins(pyproject: dict) -> set[str]:
    """Each requirement of the build, the package and its extras, held to its floor."""
    lists = [
        pyproject["build-system"]["requires"],
        *pyproject["tool"]["hatch"]["metadata"]["hooks"]["custom"].values(),
        *pyproject["project"]["optional-dependencies"].values(),
    ]
    found = set()
    for requirement in (Requirement(each) for listed in lists for each in listed):
        if requirement.name != pyproject["project"]["name"]:
            requirement.specifier &= f"=={floor(requirement.name, requirement.specifier)}"
            found.add(str(requirement))
    return found


def run(*command: object, **options) -> str:
    ran = subprocess.run(list(map(str, command)), cwd=ROOT, text=True, **options)
    if ran.returncode:
        sys.exit(f"This failed: {' '.join(ran.args)}")
    return ran.stdout


def fetch(scratch: Path, package: str) -> Path:
    prefix = scratch / package.replace("=", "")
    channel = ("--override-channels", "--channel", "conda-forge")
    run("micromamba", "create", "--quiet", "--yes", "--prefix", prefix, *channel, package)
    return prefix


def install(python: Path, venv: Path, pyproject: dict) -> None:
    run(python / "bin/python", "-m", "venv", venv)
    run(venv / "bin/pip", "install", "--quiet", *sorted(pins(pyproject)))
    run(venv / "bin/pip", "install", "--quiet", "--no-deps", "--no-build-isolation", ROOT)


def smoke(venv: Path, name: str, version: str, switch: str, tests: list[str]) -> None:
    """Run tests with `switch` at the start of every Python, to make it use that version."""
    print(f"The floors of the packages, with {name} {version}:", flush=True)
    (site := venv / f"{name}-{version}").mkdir()
    (site / "sitecustomize.py").write_text(switch)
    environment = os.environ | {"PYTHONPATH": str(site), "CI": "1"}  # In CI, no test may skip.
    python = venv / "bin/python"
    ask = f"from supervisord_agent.prerequisites import *; print({name.lower()}().version)"
    used = run(python, "-c", ask, env=environment, stdout=subprocess.PIPE)
    if not used.startswith(f"{version}."):
        sys.exit(f"The tests would run on {name} {used}")
    run(python, "-m", "pytest", "-qx", *(f"tests/{each}" for each in tests), env=environment)


def main() -> None:
    if shutil.which("micromamba") is None:
        sys.exit("This needs micromamba, to fetch old programs from conda-forge. Put it on PATH.")
    pyproject = tomllib.loads((ROOT / "pyproject.toml").read_text())
    oldest_python = floor("Python", SpecifierSet(pyproject["project"]["requires-python"]))
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as meanwhile:
        scratch, venv = Path(folder), Path(folder, "venv")
        python = fetch(scratch, f"python=={oldest_python}")
        installed = meanwhile.submit(install, python, venv, pyproject)
        sqlite = fetch(scratch, f"sqlite={OLDEST['SQLite']}")
        bashes = {version: fetch(scratch, f"bash={version}") for version in BASHES}
        installed.result()

        switch = USE_SQLITE.format(python=python, old=sqlite)
        smoke(venv, "SQLite", OLDEST["SQLite"], switch, PACKAGE_TESTS + SQLITE_TESTS)
        for version, bash in bashes.items():
            smoke(venv, "bash", version, USE_BASH.format(old=bash), BASH_TESTS)
        run(venv / "bin/ruff", "check", "--no-cache")
        # One module that uses psutil, for types-psutil. Checking them all would take too long.
        run(venv / "bin/mypy", "--cache-dir", os.devnull, "-m", "supervisord_agent.system.cgroups")


if __name__ == "__main__":
    main()
