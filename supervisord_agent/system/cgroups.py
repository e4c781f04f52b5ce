"""Whether systemd can enforce a job's limits. It never asks the manager, which could hang."""

import os
import socket
from pathlib import Path
from typing import NamedTuple

import psutil

from supervisord_agent import prerequisites

from .linux import runtime_folder

CONTROLLERS = {"memory": "memory", "cpu": "cpu", "max_processes": "pids"}
"""The cgroup controller that each option needs."""

BOOTED = Path("/run/systemd/system")
_CGROUPS = Path("/sys/fs/cgroup")


class Obstacle(NamedTuple):
    cause: str
    fix: str


def obstacle(options: list[str]) -> Obstacle | None:
    uid = os.geteuid()
    if not BOOTED.is_dir():
        return Obstacle("This machine does not run systemd.", "Use one that does.")
    if (systemd := prerequisites.systemd()).is_too_old:
        return Obstacle(str(systemd), systemd.fix)
    if not (_CGROUPS / "cgroup.controllers").exists():
        return Obstacle(
            "This machine uses cgroup v1, where a user cannot set limits.",
            "Boot it with systemd.unified_cgroup_hierarchy=1.",
        )
    manager = _CGROUPS / f"user.slice/user-{uid}.slice/user@{uid}.service"
    try:
        delegated = (manager / "cgroup.controllers").read_text().split()
    except FileNotFoundError:
        return Obstacle(
            "Your user has no systemd manager running.", f"Run `sudo loginctl enable-linger {uid}`."
        )
    if missing := [CONTROLLERS[each] for each in options if CONTROLLERS[each] not in delegated]:
        return Obstacle(
            f"systemd does not delegate the {' or the '.join(missing)} controller to your user.",
            "Add `Delegate=cpu memory pids` under [Service] with `sudo systemctl edit "
            "user@.service`, and reboot.",
        )
    is_swap_limited = (manager / "memory.swap.max").exists()
    if "memory" in options and not is_swap_limited and psutil.swap_memory().total:
        return Obstacle(
            "This kernel does not account for swap, so a job would swap past its limit.",
            "Boot it with swapaccount=1.",
        )
    with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as bus:
        if bus.connect_ex(f"{runtime_folder()}/bus"):
            return Obstacle(
                "Your user's systemd manager has no D-Bus socket.",
                "Install dbus-user-session, and reboot.",
            )
    return None
