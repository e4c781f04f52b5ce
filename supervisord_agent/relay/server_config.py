"""A nats-server configuration in which each box can speak only for itself.

Each box has an account of its own. Permissions within one account would not do: a server does not
check a request's reply subject, so a box could have JetStream send its messages anywhere.
"""

import os
import secrets
from collections.abc import Iterable
from pathlib import Path

from supervisord_agent_client import Invalid
from supervisord_agent_client.fleet.plumbing import subjects

HARNESS = "harness"

_SERVER = """\
# For `nats-server --config`, run in this folder. sva never rewrites this file.
listen: "127.0.0.1:4222"
# To let other machines in, listen on "0.0.0.0:4222", and turn on TLS:
# tls { cert_file: "server.crt", key_file: "server.key" }

jetstream { store_dir: "data" }

# A paused box counts as connected until it has missed these pings.
ping_interval: "5s"
ping_max: 2

include "accounts.conf"
"""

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
    users: [{{user: "{box}", password: "{password}"}}]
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
    _write_private(folder / "accounts.conf", text)
    if not (folder / "server.conf").exists():
        (folder / "server.conf").write_text(_SERVER)
    return boxes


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
