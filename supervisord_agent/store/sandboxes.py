"""Checking a job's sandbox options, and describing the sandbox for a keeper."""

import os
import site
import sys

import supervisord_agent
import supervisord_agent_client
from supervisord_agent.files.formats import LaunchSpec, SandboxSpec
from supervisord_agent.settings import settings_file
from supervisord_agent_client import Invalid, Job
from supervisord_agent_client.home import xdg_folder
from supervisord_agent_client.protocol import wire

# The kernel takes 4,095 bytes. bubblewrap adds a prefix, and we add the names of settings.
_MAX_PATH = 4000


def check(spec: wire.JobSpec) -> None:
    if spec.sandbox is None and (spec.workspace is not None or spec.writable):
        raise Invalid("workspace and writable describe a sandbox. Give sandbox too.")
    if spec.sandbox is not None:
        check_paths(spec.workspace or spec.cwd, *spec.writable)


def check_paths(*paths: wire.OsText) -> None:
    for path in map(wire.to_bytes, paths):
        if b"\0" in path or not path.startswith(b"/") or len(path) > _MAX_PATH:
            raise Invalid(
                f"A sandbox cannot write to {os.fsdecode(path)[:200]!r}. "
                "For workspace and writable, give absolute paths of up to 4,000 bytes, without NUL."
            )


def add_to(launch_spec: LaunchSpec, sandbox: wire.Sandbox, record: str) -> None:
    launch_spec["sandbox"] = SandboxSpec(
        cwd=launch_spec["cwd"],
        offline=sandbox.mode == "offline",
        workspace=escaped(sandbox.workspace),
        writable=list(map(escaped, sandbox.writable)),
        protected=_own_files(),
        hidden=_default_home(),
        record=record,
    )


def _own_files() -> list[str]:
    """What decides how the next daemon behaves: its code, its settings and its unit."""
    paths = [sys.prefix, sys.base_prefix, site.USER_SITE or sys.prefix]
    paths += [*supervisord_agent.__path__, *supervisord_agent_client.__path__]
    paths += [f"{xdg_folder('XDG_CONFIG_HOME', '.config')}/", str(settings_file().absolute())]
    paths.append(os.path.expanduser("~/.config/systemd/"))
    return [path for path in paths if os.path.isabs(path)]


def _default_home() -> list[str]:
    """Another daemon may serve it, and would run anything for a job that could reach it."""
    try:
        return [str(xdg_folder("XDG_STATE_HOME", ".local/state"))]
    except Invalid:
        return []


def escaped(text: wire.OsText) -> str:
    """As a launch spec has it."""
    return wire.to_bytes(text).decode(errors="surrogateescape")


def is_same(job: Job, spec: wire.JobSpec) -> bool:
    """Whether the job has the sandbox that `spec` asks for, or like it has none."""
    return (job.sandbox, job.workspace, job.writable) == wire.shown_sandbox(wire.sandbox_of(spec))
