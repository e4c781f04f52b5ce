"""Checking what a client asked for, and turning it into a launch spec for a keeper."""

import hashlib
import os
import re
import shlex
import site
import sys
from collections.abc import Callable
from typing import NamedTuple, TypeVar, TypeVarTuple

from msgspec import Struct, json
from msgspec.structs import replace

import supervisord_agent
import supervisord_agent_client
from supervisord_agent.files.formats import LauncherSpec, LaunchSpec, SandboxSpec
from supervisord_agent.files.job_folder import encode_launch_spec
from supervisord_agent.rules import line_ends, restarts, targets
from supervisord_agent.settings import Settings, settings_file
from supervisord_agent.shell import prelude
from supervisord_agent.system import cgroups, mounts
from supervisord_agent_client import Invalid, SvaError
from supervisord_agent_client.home import xdg_folder
from supervisord_agent_client.protocol import wire
from supervisord_agent_client.protocol.wire import MAX_COMMAND, JobSpec, sandbox_of, to_bytes

from .database import out_of_descriptors

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

# The kernel's limit for one variable, and half of its usual limit for all of them.
_MAX_VARIABLE = 128 << 10
_MAX_ENVIRONMENT = 1 << 20
_MAX_VARIABLES = 100_000  # The other half holds a pointer to each.
# The kernel takes 4,095 bytes. bubblewrap adds a prefix, and we add the names of settings.
_MAX_PATH = 4000


class HarnessShell(NamedTuple):
    """How a harness started its own shell for a command. The job is started in the same way."""

    argv: list[str]
    rlimits: list[tuple[int, int]]
    ends_with_output: bool


class Submission(Struct, frozen=True):
    owner: str
    spec: JobSpec
    token: str | None
    command: bytes
    """The command as clients see it: an argv is quoted into one line."""
    script: bytes
    cwd: bytes
    launch_spec: bytes
    previous_id: str | None
    environment: targets.Variables
    """What the job would see, so with its session's changes to a target."""
    target: targets.Target
    needs_no_slot: bool = False
    """A harness's own shell never waits for one, so neither does the job that stands in for it."""
    schedule: str | None = None
    promised_id: str | None = None
    looked_up: bytes | Invalid | None = None
    """After `NeedsLookup`: the directory with its links resolved, or why it cannot be used."""

    @property
    def fingerprint(self) -> bytes:
        """What a key stands for. Links are not resolved, because the job may change them."""
        if (sandbox := sandbox_of(self.spec)) is not None:
            return _digest(self.command + b"\0" + json.encode(sandbox), self.cwd)
        return _digest(self.command, self.cwd)

    def work_digest(self) -> bytes:
        """What `unique` compares. Reads local disks, and refuses a missing directory.

        A schedule's firing cannot wait or be refused, so it makes do with the path as far as that
        is known. If the directory is gone, the job will fail, and so its owner hears of it.
        """
        if isinstance(self.looked_up, Invalid):
            raise self.looked_up
        try:
            directory = self.looked_up or mounts.real_directory(self.cwd, mounts.remote())
        except mounts.EntersMount as entering:
            if self.schedule is None:
                raise NeedsLookup("The directory has not been looked up.") from None
            _, directory = entering.args
        except OSError as error:
            if self.schedule is None:
                raise unusable_directory(self.cwd, error) from None
            directory = self.cwd
        return _digest(self.command.strip(), directory)


class NeedsLookup(SvaError):
    """The directory is on a mount that can hang, so the database's thread must not touch it."""


class UnusableDirectory(Invalid):
    cause: OSError


def unusable_directory(cwd: bytes, error: OSError) -> UnusableDirectory:
    if out_of_descriptors(error):
        raise error
    refusal = UnusableDirectory(
        f"Cannot run in {shown(cwd)!r}: {error.strerror or error}. Create it, or give another cwd."
    )
    refusal.cause = error
    return refusal


def shown(raw: bytes) -> str:
    return raw.decode(errors="backslashreplace")


def check_limits(spec: JobSpec) -> None:
    if (wanted := list(_limits(spec))) and (found := cgroups.obstacle(wanted)):
        raise Invalid(
            f"Cannot enforce {' and '.join(wanted)}, so the job was not accepted. "
            f"{found.cause} {found.fix} Or leave the limit out."
        )


def _limits(spec: JobSpec) -> dict[str, float]:
    return {option: value for option in cgroups.CONTROLLERS if (value := getattr(spec, option))}


def ready_when(spec: JobSpec) -> dict[str, str | int]:
    given = (("log", spec.ready_log), ("port", spec.ready_port), ("http", spec.ready_http))
    return {name: value for name, value in given if value is not None}


def _check_options(owner: str, spec: JobSpec) -> None:
    for what, text in ("owner", owner), ("name", spec.name or ""):
        if not text.isprintable():
            raise Invalid(f"The {what} {text!r} has a character that does not print. Remove it.")
    if spec.timeout == 0:
        raise Invalid("A timeout of 0 would stop the job at once. Leave it out for no limit.")
    if spec.service and spec.name is None:
        raise Invalid("A service is known by its name. Give it one.")
    if spec.service and spec.queue is not None:
        raise Invalid("A service takes no slot in a queue. Leave the queue out.")
    if ready_when(spec) and not spec.service:
        raise Invalid("Only a service says when it is ready. Give service and a name too.")
    if spec.sandbox == "offline" and (spec.ready_port or spec.ready_http):
        raise Invalid("Nothing can reach the ports of an offline service. Give ready_log instead.")
    if spec.restart and not spec.service:
        raise Invalid(
            "Only a service has a restart policy. Give service and a name too, or give retries to "
            "run a task again."
        )
    if spec.restart and spec.retries:
        raise Invalid("A restart policy has no limit, and retries has one. Give only one of them.")
    if spec.restart and spec.retry_delay < restarts.LEAST_DELAY:
        raise Invalid(
            "With no pause, a service that keeps failing would take a whole core. Give a "
            f"retry_delay of {restarts.LEAST_DELAY:g} s or more."
        )
    for pattern in spec.artifacts:
        stray_stars = any("**" in part and part != "**" for part in pattern.split("/"))
        if stray_stars or pattern.count("**") > 2 or re.search(r"\0|^~|\{.*,.*\}", pattern):
            raise Invalid(
                f"The artifacts pattern {pattern!r} cannot be used. Write a glob like dist/*.whl "
                "or **/*.xml, from the job's directory or from /, with no ~ and no {a,b}."
            )
    if spec.sandbox is None and (spec.workspace is not None or spec.writable):
        raise Invalid("workspace and writable describe a sandbox. Give sandbox too.")
    if spec.sandbox is not None:
        check_sandbox_paths(spec.workspace or spec.cwd, *spec.writable)
    if spec.launcher and spec.sandbox:
        raise Invalid("A launcher takes the place of sva's sandbox. Give only one of them.")
    if spec.launcher and (not spec.launcher[0].startswith("/") or "\0" in "".join(spec.launcher)):
        raise Invalid("Give the launcher as an absolute path and its arguments, without NUL.")


def prepare(
    owner: str,
    spec: JobSpec,
    token: str | None,
    settings: Settings,
    *,
    previous_id: str | None = None,
    session: prelude.Session | None = None,
    paced: bool = False,
    shell: HarnessShell | None = None,
) -> Submission:
    _check_options(owner, spec)
    if spec.extra_env:
        spec = replace(spec, env=spec.env | spec.extra_env)
    command, script = command_and_script(spec)
    cwd = to_bytes(spec.cwd)
    if b"\0" in cwd or not cwd.startswith(b"/") or len(cwd) > 4096:
        raise Invalid(
            f"The cwd {shown(cwd)[:200]!r} cannot be a directory. "
            "Give an absolute path of up to 4,096 bytes, without NUL."
        )
    launch_spec = LaunchSpec(
        cwd=escaped(spec.cwd),
        env=_environment(spec.env, spec.pty),
        umask=spec.umask,
        timeout=spec.timeout,
        separate_stderr=spec.stderr == "separate",
        max_output=settings.max_output,
        kind="service" if spec.service else "task",
        input="pty" if spec.pty else "pipe" if spec.stdin else None,
        artifacts=bool(spec.artifacts),
        limits=_limits(spec),
    )
    if paced:
        launch_spec["paced"] = True
    if spec.interrupt_at_timeout and not spec.service:
        launch_spec["interrupt_at_timeout"] = True
    if shell is not None:
        launch_spec["argv"] = "".join(f"{word}\0" for word in shell.argv)
        launch_spec["rlimits"] = shell.rlimits
        launch_spec["ends_with_output"] = shell.ends_with_output
    is_bash = shell is None or os.path.basename(shell.argv[0]) == "bash"
    if spec.session or spec.watch_pipelines or (is_bash and prelude.may_gain_secrets(script)):
        withheld = {name: escaped(spec.env[name]) for name in prelude.WITHHELD if name in spec.env}
        launch_spec["withheld"] = list(withheld)
        if not spec.session:
            launch_spec["prelude"] = prelude.without_session(withheld, spec.watch_pipelines)
        elif session is not None:
            launch_spec["prelude"] = prelude.for_session(withheld, session, launch_spec["cwd"])
        else:
            raise Invalid("A schedule has no shell state. Leave session out.")
    record = session.record if session else ""
    if (sandbox := sandbox_of(spec)) is not None:
        launch_spec["sandbox"] = _sandbox_spec(sandbox, launch_spec["cwd"], record)
    elif spec.launcher:
        launch_spec["sandbox"] = LauncherSpec(
            cwd=launch_spec["cwd"], launcher=spec.launcher, record=record
        )
    encoded, seen = encode_launch_spec(launch_spec), spec.env
    if session is not None:
        seen = targets.in_session(seen, session.state.exported(targets.is_kept)) | spec.extra_env
    target = _target(seen, spec.extra_env, session and session.state.secrets())
    return Submission(
        owner, spec, token, command, script, cwd, encoded, previous_id, seen, target, bool(shell)
    )


def command_and_script(spec: JobSpec) -> tuple[bytes, bytes]:
    if isinstance(spec.command, list):
        words = [escaped(word) for word in spec.command]
        empty = not words or not words[0]
        command = shlex.join(words).encode(errors="surrogateescape")
        script = b"exec -- " + command + b"\n"
    else:
        command = to_bytes(spec.command)
        script = line_ends.for_bash(command) if len(command) <= MAX_COMMAND else command
        empty = not command.strip()
    if empty:
        raise Invalid("The command is empty. Give a bash script, or a program and its arguments.")
    if b"\0" in command:
        raise Invalid(r"The command has a NUL byte, which bash cannot run. Use printf '\0'.")
    if len(command) > MAX_COMMAND:
        raise Invalid(
            f"The command is {len(command):,} bytes, over the limit of {MAX_COMMAND >> 20} MiB. "
            "Save it in a file, and run that."
        )
    return command, script


def _reusing_last(function: Callable[[*Arguments], T]) -> Callable[[*Arguments], T]:
    """Most jobs have the environment of the one before, and `lru_cache` cannot take a dict."""
    last: tuple[tuple[*Arguments], T] | None = None

    def call(*arguments: *Arguments) -> T:
        nonlocal last
        if (known := last) is None or known[0] != arguments:
            known = last = arguments, function(*arguments)
        return known[1]

    return call


_target = _reusing_last(targets.of)


@_reusing_last
def _environment(given: targets.Variables, pty: bool) -> str:
    environment = {"TERM": "xterm-256color", **given} if pty else dict(given)
    for name in ("SVA_JOB_ID", "SVA_ARTIFACTS"):  # The keeper sets them.
        environment.pop(name, None)
    entries = bytearray()
    for name, value in environment.items():
        entry = name.encode() + b"=" + to_bytes(value)
        if not name or "=" in name or b"\0" in entry or len(entry) >= _MAX_VARIABLE:
            raise Invalid(
                f"The environment variable {name[:200]!r} cannot be passed on. Give it a name "
                f"without '=', no NUL byte, and under {_MAX_VARIABLE >> 10} KiB."
            )
        entries += entry + b"\0"
    if len(entries) > _MAX_ENVIRONMENT or len(environment) > _MAX_VARIABLES:
        raise Invalid(
            f"The environment is {len(entries):,} bytes in {len(environment):,} variables, over "
            f"the limit of {_MAX_VARIABLES:,} variables or {_MAX_ENVIRONMENT >> 20} MiB. Put large "
            "or many values in files."
        )
    return entries.decode(errors="surrogateescape")


def _digest(command: bytes, directory: bytes) -> bytes:
    return hashlib.sha256(directory + b"\0" + command).digest()


def check_sandbox_paths(*paths: wire.OsText) -> None:
    for path in map(to_bytes, paths):
        if b"\0" in path or not path.startswith(b"/") or len(path) > _MAX_PATH:
            raise Invalid(
                f"A sandbox cannot write to {os.fsdecode(path)[:200]!r}. "
                "For workspace and writable, give absolute paths of up to 4,000 bytes, without NUL."
            )


def _sandbox_spec(sandbox: wire.Sandbox, cwd: str, record: str) -> SandboxSpec:
    # What decides how the next daemon behaves: its code, its settings and its unit.
    own = [sys.prefix, sys.base_prefix, site.USER_SITE or sys.prefix]
    own += [*supervisord_agent.__path__, *supervisord_agent_client.__path__]
    own += [f"{xdg_folder('XDG_CONFIG_HOME', '.config')}/", str(settings_file().absolute())]
    own.append(os.path.expanduser("~/.config/systemd/"))
    # Another daemon may serve the default home, and would run anything for a job that reached it.
    hidden = [str(xdg_folder("XDG_STATE_HOME", ".local/state"))]
    return SandboxSpec(
        cwd=cwd,
        offline=sandbox.mode == "offline",
        workspace=escaped(sandbox.workspace),
        writable=list(map(escaped, sandbox.writable)),
        protected=list(filter(os.path.isabs, own)),
        hidden=hidden,
        record=record,
    )


def escaped(text: wire.OsText) -> str:
    """As a launch spec has it."""
    return to_bytes(text).decode(errors="surrogateescape")
