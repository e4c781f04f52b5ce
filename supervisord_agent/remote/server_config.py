"""What `sva fleet config` writes: a nats-server's configuration, and the fleet's keys."""

import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from supervisord_agent_client import Invalid
from supervisord_agent_client._remote.nats.accounts import (
    HARNESS,
    SYSTEM,
    Account,
    Signer,
    account_id,
    check_box,
    new_signing_key,
)

_RESOLVER = 'resolver { type: full, dir: "accounts", interval: "10s" }'
_SERVER = f"""\
# For `nats-server --config`, run in this folder. It must be 2.10.27, 2.11.1 or later.
# sva never rewrites this file.
listen: "127.0.0.1:4222"
# To let other machines in, listen on "0.0.0.0:4222", and turn on TLS:
# tls {{ cert_file: "server.crt", key_file: "server.key" }}

jetstream {{
  store_dir: "data"
  # A box may be paused once its result is stored, so that result must outlast a power cut.
  sync_interval: always
  # The streams have their own bounds. Without this, the server goes by the disk's free space, and
  # does not load a stream whose bound is more than that.
  max_file_store: 1T
}}

# Where the server keeps the boxes' accounts, and how often it catches up with a cluster's.
{_RESOLVER}

# A paused box counts as connected until it has missed these pings.
ping_interval: "5s"
ping_max: 2

include "accounts.conf"
"""

# Settings to add if server.conf lacks them, each with the spellings that nats-server accepts.
_NEEDED = {
    "sync_interval: always": "sync|sync_interval",
    "max_file_store: 1T": "max_file|max_file_store|max_store",
}

_HEADING = "# Written by `sva fleet config`, which rewrites it. It holds no secret."


def write(folder: Path, new_boxes: Iterable[str], upgrade: bool = False) -> list[str]:
    """Return all the boxes: the new ones, and those that already have a password in the folder."""
    config, passwords = folder / "accounts.conf", folder / "passwords"
    boxes = set(map(check_box, new_boxes))
    boxes |= {check_box(path.name) for path in passwords.glob("[!.]*") if path.name != HARNESS}
    text = config.read_text("utf-8", "replace") if config.exists() else ""
    earlier = list(map(Account.decode, re.findall(r'(?m)^  A\w+: "(eyJ.*)"$', text)))
    if text and not earlier:
        _set_passwords_aside(folder, upgrade)
    passwords.mkdir(0o700, parents=True, exist_ok=True)
    if not earlier and not (folder / "signing.key").exists():
        _write_private(folder / "signing.key", f"{new_signing_key()}\n")
    signer = Signer(folder / "signing.key")

    # A server keeps an account that leaves this file, so one whose password has gone is closed.
    accounts = {
        each.user: each.closed() if each.is_open and not (passwords / each.user).exists() else each
        for each in earlier
    }
    accounts[SYSTEM] = Account(SYSTEM).opened()
    for user in [HARNESS, *sorted(boxes)]:
        accounts[user] = accounts.get(user, Account(user)).opened()
    if not (server := folder / "server.conf").exists():
        server.write_text(_SERVER)
    lines = [
        _HEADING,
        f'operator: "{signer.operator()}"',
        f'system_account: "{account_id(SYSTEM)}"',
        "resolver_preload {",
        *(f'  {account_id(user)}: "{signer.account(each)}"' for user, each in accounts.items()),
        "}",
        *_settings_missing_from(server),
    ]
    _write_private(config, "\n".join([*lines, ""]))
    for user in [HARNESS, *boxes]:
        _write_private(passwords / user, signer.credentials(accounts[user]).file())
    return sorted(boxes)


def streams_of(folder: Path) -> Path:
    return folder / "data" / "jetstream" / account_id(HARNESS)


def _set_passwords_aside(folder: Path, upgrade: bool) -> None:
    """Convert a folder whose configuration lists passwords, and whose account is named SVA."""
    if not upgrade:
        raise Invalid(
            f"{folder} is from an earlier sva, and its fleet works as it is. To add or remove "
            "boxes, convert it with --upgrade, after which each box needs a new password file. "
            "First read docs/fleet.md#upgrading-a-fleet."
        )
    streams = streams_of(folder).with_name("SVA")
    # A cluster also has the name in its log, and would delete streams that the log does not know.
    if streams.is_dir() and not (streams.is_symlink() or streams.with_name("$SYS").exists()):
        streams.rename(streams_of(folder))
        streams.symlink_to(account_id(HARNESS))  # The server may be running.
    aside = folder / "before-upgrade"
    aside.mkdir(0o700, exist_ok=True)
    if not (aside / "accounts.conf").exists():
        shutil.copytree(folder / "passwords", aside / "passwords", dirs_exist_ok=True)
        shutil.copy(folder / "accounts.conf", aside)


def _settings_missing_from(server: Path) -> list[str]:
    text = re.sub(r"(?m)(^|\s)(#|//).*", "", server.read_text("utf-8", "replace"))

    def lacks(spellings: str) -> bool:
        return not re.search(rf"(?i)\b({spellings})\b[\"']?[\s:={{]", text)

    lines = [_RESOLVER] if lacks("(accounts?_)?resolver") else []
    if missing := [setting for setting, spellings in _NEEDED.items() if lacks(spellings)]:
        # Keys are read in any case, but only one of the same spelling would replace the user's.
        lines.append(f"jetSTREAM {{ {', '.join(missing)} }}")
    return ["# server.conf does not set these.", *lines] if lines else []


def _write_private(path: Path, text: str) -> None:
    new = path.with_name(f".{path.name}.new")
    with open(new, "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(text)
    new.rename(path)
