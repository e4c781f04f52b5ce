"""A nats-server configuration in which each box can speak only for itself.

Each box has an account of its own. Permissions within one account would not do: a server does not
check a request's reply subject, so a box could have JetStream send its messages anywhere. Each
box has an allow-list as well, because a server offers every account some subjects of its own.
"""

import os
import re
import secrets
from collections.abc import Iterable
from pathlib import Path

from supervisord_agent_client import Invalid
from supervisord_agent_client._remote.nats import subjects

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

_ACCOUNTS = """\
# Written by `sva fleet config`, which rewrites it. It holds passwords.
accounts {{
  SVA {{
    jetstream: enabled
    users: [{{user: "{harness}", password: "{password}"}}]
    # The accounts below get only what they import.
    exports: [
      {{service: "{s.EVENTS}.*"}}
      {{service: "$JS.API.DIRECT.GET.{s.STREAM}.{s.EVENTS}.*"}}
      {{service: "{s.REPORTS}.*"}}
      {{service: "{s.REPLIES}.>"}}
      {{stream: "{s.CONTROL}.>"}}
    ]
  }}
{boxes}}}
"""

_BOX = """\
  "box-{box}" {{
    users: [{{user: "{box}", password: "{password}", permissions: {{
      publish: {{allow: [
        "{s.EVENTS}.{box}", "$JS.API.DIRECT.GET.{s.STREAM}.{s.EVENTS}.{box}", "{s.REPORTS}.{box}",
        "{s.REPLIES}.{box}.*", "{s.TWINS}.{box}", "_INBOX.>"
      ]}}
      subscribe: {{allow: [
        "{s.CONTROL}.{box}", "{s.CONTROL}.{box}.*", "{s.TWINS}.{box}", "_INBOX.>"
      ]}}
    }}}}]
    imports: [
      {{service: {{account: SVA, subject: "{s.EVENTS}.{box}"}}}}
      {{service: {{account: SVA, subject: "$JS.API.DIRECT.GET.{s.STREAM}.{s.EVENTS}.{box}"}}}}
      {{service: {{account: SVA, subject: "{s.REPORTS}.{box}"}}}}
      {{service: {{account: SVA, subject: "{s.REPLIES}.{box}.*"}}}}
      {{stream: {{account: SVA, subject: "{s.CONTROL}.{box}"}}}}
      {{stream: {{account: SVA, subject: "{s.CONTROL}.{box}.*"}}}}
    ]
  }}
"""


def write(folder: Path, new_boxes: Iterable[str]) -> list[str]:
    """Return all the boxes: the new ones, and those that already have a password in the folder."""
    names = set(map(subjects.check_name, new_boxes))
    if HARNESS in names:
        raise Invalid(f"{HARNESS!r} is the name of the fleet's own user. Give the box another.")
    passwords = folder / "passwords"
    passwords.mkdir(0o700, parents=True, exist_ok=True)
    names |= {subjects.check_name(path.name) for path in passwords.glob("[!.]*")}
    boxes = sorted(names - {HARNESS})
    accounts = "".join(
        _BOX.format(s=subjects, box=box, password=_password(passwords / box)) for box in boxes
    )
    password = _password(passwords / HARNESS)
    text = _ACCOUNTS.format(s=subjects, harness=HARNESS, password=password, boxes=accounts)
    if not (server := folder / "server.conf").exists():
        server.write_text(_SERVER)
    _write_private(folder / "accounts.conf", text + _settings_missing_from(server))
    return boxes


def _settings_missing_from(server: Path) -> str:
    text = re.sub(r"(?m)(^|\s)(#|//).*", "", server.read_text("utf-8", "replace"))
    missing = [
        setting
        for setting, names in _NEEDED.items()
        if not re.search(rf"(?i)\b({names})\b[\"']?[\s:=]", text)
    ]
    # Keys are read in any case, but only one of the same spelling would replace the user's block.
    block = f"jetSTREAM {{ {', '.join(missing)} }}"
    return f"# server.conf does not set these.\n{block}\n" if missing else ""


def _password(path: Path) -> str:
    if not path.exists():
        _write_private(path, f"{secrets.token_hex(24)}\n")
    password = path.read_text("utf-8-sig", "replace").strip()
    if not (password and password.isascii() and password.isprintable()):
        raise Invalid(f"{path} holds no password of plain ASCII. Delete it to get a new one.")
    return password.replace("\\", "\\\\").replace('"', '\\"')


def _write_private(path: Path, text: str) -> None:
    new = path.with_name(f".{path.name}.new")
    with open(new, "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(text)
    new.rename(path)
