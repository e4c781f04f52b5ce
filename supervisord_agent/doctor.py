"""What `sva doctor` checks. No check starts a daemon or repairs anything."""

import os
import shlex
import sqlite3
import stat
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

import psutil
from msgspec import Struct

from supervisord_agent import prerequisites
from supervisord_agent.harnesses.setup.plugin import OWN_SHELL_IS_APART, Plugin, plugins
from supervisord_agent.keeper.sandbox import probe as sandbox_probe
from supervisord_agent.settings import load_settings
from supervisord_agent.store import database, schedules
from supervisord_agent.system import cgroups, linux, mounts
from supervisord_agent.systemd.installation import lingers
from supervisord_agent_client import Client, Status, SvaError, Unavailable, __version__, systemd
from supervisord_agent_client.home import Home
from supervisord_agent_client.hosts import shown

Level = Literal["ok", "warn", "fail"]

_TIMEOUT = 5.0
_TROUBLES_SHOWN = 5
_LOW_BYTES, _FULL_BYTES = 1 << 30, 1 << 20
_LOW_FILES, _FULL_FILES = 1000, 10
_MEND_THE_CAUSE = "Mend the cause, and run `sva doctor` again."
_LEAVE_THE_VIEW = "Run sva outside this sandbox, or give the sandbox write access to the home."


class Finding(NamedTuple):
    status: Level
    detail: str
    fix: str | None = None


class Check(Struct, frozen=True):
    """As `--json` prints it."""

    name: str
    status: Level
    detail: str
    fix: str | None


def examine(home: Home) -> list[Check]:
    reached, daemon = _contact_daemon(home)
    probes: dict[str, Callable[[], Finding]] = {
        "permissions": partial(_permissions, home),
        "socket": lambda: reached,
        "version": partial(_version, daemon),
        "troubles": partial(_troubles, daemon),
        "settings": _settings,
        "database": partial(_database, home),
        "schedules": partial(_schedules, home, daemon),
        "disk": partial(_disk, home, daemon),
        "service": partial(_service, home, daemon),
        "lingering": partial(_lingering, home),
        "limits": _limits,
        "sandbox": _sandbox,
        "kernel": _kernel,
        "bash": lambda: _prerequisite(prerequisites.bash()),
        "sqlite": lambda: _prerequisite(prerequisites.sqlite()),
        "systemd": lambda: _prerequisite(prerequisites.systemd(), is_optional=True),
    }
    if (host := os.environ.get("SVA_HOST")) or os.environ.get("SVA_VIA"):
        # Any word of a via could be a secret.
        variable, there = ("SVA_HOST", shown(host)) if host else ("SVA_VIA", "another box")
        note = f"These checks are of this machine, but {variable} sends the rest to {there}."
        fix = f"Run `sva doctor` there, or unset {variable}."
        probes["host"] = partial(Finding, "warn", note, fix)
    for name, plugin in plugins().items():
        if plugin.folder.exists():
            probes[name] = partial(_plugin, plugin)
    return [Check(name, *_run_probe(probe)) for name, probe in probes.items()]


def _run_probe(probe: Callable[[], Finding]) -> Finding:
    try:
        return probe()
    except SvaError as error:
        return Finding("fail", str(error), _MEND_THE_CAUSE)
    except OSError as error:
        return Finding("fail", f"Cannot check: {error}", _MEND_THE_CAUSE)


def _permissions(home: Home) -> Finding:
    existing, quoted = _nearest_existing(home), shlex.quote(str(home))
    elsewhere = "set SVA_HOME to a folder of your own"
    if not existing.is_dir():
        return Finding("fail", f"{existing} is not a folder.", f"Move it, or {elsewhere}.")
    if existing != home.path:
        if os.access(existing, os.W_OK | os.X_OK):
            return Finding("ok", f"{home} will be made on first use.")
        return Finding("fail", f"You may not make {home}.", f"Have it made, or {elsewhere}.")
    mode = home.path.stat().st_mode
    if mode & stat.S_ISVTX:
        return Finding("fail", f"{home} is a shared folder.", f"Leave it alone, and {elsewhere}.")
    inside = home.path.iterdir() if os.access(home.path, os.R_OK) else ()
    for path in (home.path, *inside):
        if os.path.exists(path) and (owner := path.stat().st_uid) != os.geteuid():
            return Finding(
                "fail",
                f"{path} belongs to user {owner}.",
                f"Run sva as that user, {elsewhere}, or run "
                f"`sudo chown -R {os.geteuid()} {quoted}`.",
            )
    if stat.S_IMODE(mode) != 0o700:
        return Finding(
            "fail",
            f"{home} has mode {stat.S_IMODE(mode):o}, and its mode is all that guards the jobs.",
            f"Run `chmod 700 {quoted}`.",
        )
    return Finding("ok", f"{home} is private.")


def _nearest_existing(home: Home) -> Path:
    return next(path for path in (home.path, *home.path.parents) if os.path.exists(path))


def _client(home: Home) -> Client:
    return Client(home=home.path, host=False, autostart=False, patience=_TIMEOUT)


def _contact_daemon(home: Home) -> tuple[Finding, Status | None]:
    try:
        listens = home.daemon_listens()
    except Unavailable as error:
        return Finding("fail", str(error), "Mend the permissions."), None
    if listens:
        try:
            with _client(home) as client:
                daemon = client.status()
            return Finding("ok", f"Process {daemon.pid} answers."), daemon
        except Unavailable:
            trouble = f"A daemon listens, but gave no answer in {_TIMEOUT:g} s."
        except SvaError as error:
            trouble = f"The daemon answers with an error: {error}"
    else:
        trouble = "A daemon holds the home, but its socket is gone."
    holder = _lock_holder(home)
    if holder is None and not listens:
        return Finding("ok", "No daemon is running. The next command starts one."), None
    advice = "End the daemon" if holder is None else f"Run `kill -9 {holder}`"
    return Finding("fail", trouble, f"{advice}. Jobs run on, and the next one adopts them."), None


def _lock_holder(home: Home) -> int | None:
    """Find the daemon by its open files. Trying the lock could make a starting daemon give up."""
    for process in psutil.process_iter(["cmdline"]):
        if "daemon" in (process.info["cmdline"] or ()):
            with suppress(psutil.Error):
                if any(file.path == str(home.daemon_lock) for file in process.open_files()):
                    return process.pid
    return None


def _version(daemon: Status | None) -> Finding:
    if daemon is None or daemon.version == __version__:
        return Finding("ok", f"This is version {__version__}.")
    return Finding(
        "warn",
        f"This is version {__version__}, but the daemon is {daemon.version}.",
        "With the newer sva, run `sva list`, or `sva service install` if you use the service. "
        "Jobs run on.",
    )


def _troubles(daemon: Status | None) -> Finding:
    if daemon is None or not daemon.troubles:
        return Finding("ok", "No daemon reports any.")
    sentences = []
    for each in daemon.troubles[:_TROUBLES_SHOWN]:
        job = f"Job {each.job_id}: " if each.job_id else ""
        sentences.append(
            f"{job}Since {each.since[:19]}Z the daemon cannot {each.what}: {each.cause}."
        )
    if len(daemon.troubles) > _TROUBLES_SHOWN:
        sentences.append("`sva status --json` lists more.")
    return Finding("fail", " ".join(sentences), _MEND_THE_CAUSE)


def _settings() -> Finding:
    try:
        load_settings()
    except SvaError as error:
        return Finding("fail", str(error), "Correct the file. No daemon can start until then.")
    return Finding("ok", "They are valid.")


def _database(home: Home) -> Finding:
    if not home.database.exists():
        return Finding("ok", "There is none yet.")
    try:
        return Finding("ok", f"It is sound, at schema version {database.verify(home)}.")
    except sqlite3.Error as error:
        # SQLite makes files beside it, even to read.
        if isinstance(error, sqlite3.OperationalError) and mounts.is_read_only_view(home.path):
            return Finding("warn", "It cannot be checked on a read-only mount.", _LEAVE_THE_VIEW)
        raise database.explain(home, error) from error


def _schedules(home: Home, daemon: Status | None) -> Finding:
    found = []
    # If the database cannot be read, the `database` check says so.
    with suppress(sqlite3.Error), closing(database.open_read_only(home)) as db:
        found = schedules.read(db)
    if daemon is not None:  # It may lack a time zone that this process has.
        with suppress(SvaError), _client(home) as client:
            found = client.schedules(all_owners=True)
    if not (broken := [each for each in found if each.problem]):
        return Finding("ok", "None has a problem.")
    name, owner = shlex.quote(broken[0].name), shlex.quote(broken[0].owner)
    others = f" `sva schedule list` shows {len(broken) - 1} more." if broken[1:] else ""
    return Finding(
        "fail",
        f"The schedule {name} of {owner} cannot fire. {broken[0].problem}{others}",
        f"Mend the cause, and it resumes. Or run `sva schedule remove --owner={owner} -- {name}`.",
    )


def _disk(home: Home, daemon: Status | None) -> Finding:
    if mounts.is_read_only_view(existing := _nearest_existing(home)):
        return Finding(
            "warn" if daemon else "fail",
            "The disk is writable, but this process has a read-only mount of it, as in a sandbox. "
            "No daemon can start from here.",
            _LEAVE_THE_VIEW,
        )
    disk = os.statvfs(existing)
    if disk.f_flag & os.ST_RDONLY:
        return Finding("fail", "The disk is read-only.", "Remount it, or move SVA_HOME.")
    free = disk.f_bavail * disk.f_frsize
    files = disk.f_favail if disk.f_files else _LOW_FILES  # Some file systems report no inodes.
    detail = f"{free >> 20:,} MiB are free"
    if files < _LOW_FILES:
        detail += f", but only {files} inodes"
    if free >= _LOW_BYTES and files >= _LOW_FILES:
        return Finding("ok", f"{detail}.")
    return Finding(
        "fail" if free < _FULL_BYTES or files < _FULL_FILES else "warn",
        f"{detail}. On a full disk, starts are refused and output is lost.",
        "Make room. `sva clean --max-disk 1G` removes old jobs' files.",
    )


def _service(home: Home, daemon: Status | None) -> Finding:
    if (unit := systemd.unit_serving(home)) is None:
        return Finding("ok", "No unit serves this home, so the daemon starts on demand.")
    answer = unit.systemctl("show", "--property=ActiveState,MainPID", unit.name)
    start = f"{'sudo ' if unit.user else ''}systemctl {unit.scope} restart {unit.name}"
    if answer.returncode:
        return Finding(
            "warn",
            f"{unit.name} is installed, but systemd cannot be reached: {answer.stderr.strip()}",
            f"Run `sudo loginctl enable-linger {os.geteuid()}`.",
        )
    state = dict(line.split("=", 1) for line in answer.stdout.splitlines())
    if state["ActiveState"] == "failed":
        return Finding(
            "fail",
            f"{unit.name} has failed.",
            f"`journalctl {unit.scope} -u {unit.name}` says why. Then run `{start}`, or "
            "`sva service install` if sva has moved.",
        )
    if daemon is not None and state["MainPID"] != str(daemon.pid):
        return Finding(
            "warn", f"The daemon runs outside {unit.name}.", f"Run `{start}`. Jobs run on."
        )
    return Finding("ok", f"{unit.name} is {state['ActiveState']}.")


def _lingering(home: Home) -> Finding:
    unit = systemd.unit_serving(home)
    if unit is None and not cgroups.BOOTED.is_dir():
        return Finding("ok", "It does not apply without systemd.")
    if lingers(str(os.geteuid())):
        return Finding("ok", "It is on.")
    affected = "the service and its jobs" if unit and not unit.user else "jobs with limits"
    return Finding(
        "warn",
        f"It is off, so {affected} end at logout.",
        f"Run `sudo loginctl enable-linger {os.geteuid()}`.",
    )


def _limits() -> Finding:
    if not cgroups.BOOTED.is_dir():
        return Finding("ok", "Without systemd, jobs that ask for limits are refused.")
    if (found := cgroups.obstacle(list(cgroups.CONTROLLERS))) is None:
        return Finding("ok", "memory, cpu and max_processes can be enforced.")
    return Finding("warn", f"{found.cause} Jobs that need it for a limit are refused.", found.fix)


def _sandbox() -> Finding:
    """Never a warning, because most users ask for no sandbox."""
    if (obstacle := sandbox_probe.obstacle(offline=True)) is None:
        return Finding("ok", "bubblewrap works, so jobs can have a sandbox.")
    return Finding("ok", f"Jobs that ask for a sandbox are refused: {obstacle}")


def _prerequisite(found: prerequisites.Found, is_optional: bool = False) -> Finding:
    if not found.version and is_optional:
        return Finding("ok", "There is none. Only the service and limits need it.")
    if not found.version:
        fault = f"Jobs need {found.name}, and {found.path} does not run."
        return Finding("fail", fault, f"Install {found.name}.")
    if found.is_too_old:
        return Finding("warn" if is_optional else "fail", str(found), found.fix)
    return Finding("ok", str(found))


def _kernel() -> Finding:
    if (obstacle := linux.obstacle()) is not None:
        return Finding("warn", obstacle, "A daemon that was started outside still serves you.")
    if weaknesses := linux.weaknesses():
        return Finding("warn", " ".join(weaknesses), "None is needed. The other promises hold.")
    return Finding("ok", "It has all that sva uses.")


def _plugin(plugin: Plugin) -> Finding:
    fix = f"Run `sva setup {plugin.name} --install` with your options, or `--uninstall`."
    try:
        if not (fault := plugin.fault()) and plugin.is_outdated:
            return Finding("warn", "Another version of sva wrote its plugin.", fix)
        if not fault and (obstacle := plugin.builtin_shell_obstacle()):
            fix = f"Mend that and restart it, or run `sva setup {plugin.name} --install --beside`."
            return Finding("warn", f"{OWN_SHELL_IS_APART} {obstacle}", fix)
    except (SvaError, OSError, ValueError, KeyError) as error:
        fault = f"Cannot check: {error}"
    if fault is None:
        return Finding("ok", "Its plugin is installed and enabled.")
    return Finding("fail", fault, fix)
