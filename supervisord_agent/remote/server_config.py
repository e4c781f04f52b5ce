"""A nats-server configuration in which each box can speak only for itself.

Each box has an account of its own. Permissions within one account would not do: a server does not
check a request's reply subject, so a box could have JetStream send its messages anywhere. Each
box has an allow-list as well, because a server offers every account some subjects of its own.
"""

import json
import os
import re
import secrets
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from supervisord_agent_client import Invalid
from supervisord_agent_client._remote import nats as names

HARNESS = "harness"

_SERVER = """\
# For `nats-server --config`, run in this folder. It must be 2.10.27, 2.11.1 or later.
# sva never rewrites this file.
listen: "127.0.0.1:4222"
# To let other machines in, listen on "0.0.0.0:4222", and turn on TLS:
# tls { cert_file: "server.crt", key_file: "server.key" }

jetstream {
  store_dir: "data"
  # A box may be paused once its result is stored, so that result must outlast a power cut.
  sync_interval: always
  # The streams have their own bounds. Without this, the server goes by the disk's free space, and
  # does not load a stream whose bound is more than that.
  max_file_store: 1T
}

# A paused box counts as connected until it has missed these pings.
ping_interval: "5s"
ping_max: 2

include "accounts.conf"
"""

# For a server.conf that lacks them, each with the names that nats-server knows it by.
_NEEDED = {
    "sync_interval: always": "sync|sync_interval",
    "max_file_store: 1T": "max_file|max_file_store|max_store",
}

_HEADING = "# Written by `sva fleet config`, which rewrites it. It holds passwords.\n"


def write(folder: Path, new_boxes: Iterable[str]) -> list[str]:
    """Return all the boxes: the new ones, and those that already have a password in the folder."""
    boxes = set(map(names.check_name, new_boxes))
    if HARNESS in boxes:
        raise Invalid(f"{HARNESS!r} is the name of the fleet's own user. Give the box another.")
    passwords = folder / "passwords"
    passwords.mkdir(0o700, parents=True, exist_ok=True)
    boxes |= {names.check_name(path.name) for path in passwords.glob("[!.]*")} - {HARNESS}
    exports = [{kind: subject} for kind, subjects in _shared("*").items() for subject in subjects]
    accounts = {
        "SVA": {"jetstream": "enabled", "users": [_user(passwords / HARNESS)], "exports": exports},
        **{f"box-{box}": _account(box, _user(passwords / box)) for box in sorted(boxes)},
    }
    text = f"{_HEADING}accounts: {json.dumps(accounts, indent=2)}\n"
    if not (server := folder / "server.conf").exists():
        server.write_text(_SERVER)
    _write_private(folder / "accounts.conf", text + _settings_missing_from(server))
    return sorted(boxes)


def _shared(box: str) -> dict[str, list[str]]:
    """What a box imports from the fleet's account. It publishes to services, and hears streams."""
    events, control = f"{names.EVENTS}.{box}", f"{names.CONTROL}.{box}"
    last_event = f"$JS.API.DIRECT.GET.{names.STREAM}.{events}"
    return {
        "service": [events, last_event, f"{names.REPORTS}.{box}", f"{names.REPLIES}.{box}.*"],
        "stream": [control, f"{control}.*"],
    }


def _account(box: str, user: dict[str, str]) -> dict[str, Any]:
    shared, own = _shared(box), [f"{names.TWINS}.{box}", "_INBOX.>"]
    permissions = {
        "publish": {"allow": shared["service"] + own},
        "subscribe": {"allow": shared["stream"] + own},
    }
    imports = [
        {kind: {"account": "SVA", "subject": each}} for kind in shared for each in shared[kind]
    ]
    return {"users": [{**user, "permissions": permissions}], "imports": imports}


def _settings_missing_from(server: Path) -> str:
    text = re.sub(r"(?m)(^|\s)(#|//).*", "", server.read_text("utf-8", "replace"))
    missing = [
        setting
        for setting, spellings in _NEEDED.items()
        if not re.search(rf"(?i)\b({spellings})\b[\"']?[\s:=]", text)
    ]
    # Keys are read in any case, but only one of the same spelling would replace the user's block.
    block = f"jetSTREAM {{ {', '.join(missing)} }}"
    return f"# server.conf does not set these.\n{block}\n" if missing else ""


def _user(path: Path) -> dict[str, str]:
    """The user whose password is in this file, which is made if it is missing."""
    if not path.exists():
        _write_private(path, f"{secrets.token_hex(24)}\n")
    password = path.read_text("utf-8-sig", "replace").strip()
    if not (password and password.isascii() and password.isprintable()):
        raise Invalid(f"{path} holds no password of plain ASCII. Delete it to get a new one.")
    return {"user": path.name, "password": password}


def _write_private(path: Path, text: str) -> None:
    new = path.with_name(f".{path.name}.new")
    with open(new, "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(text)
    new.rename(path)
