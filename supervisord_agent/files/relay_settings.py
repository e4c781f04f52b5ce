"""`relay-settings.json`: the relay that every daemon of this home runs."""

import os
from pathlib import Path
from typing import Any

import msgspec

from supervisord_agent_client import StorageError, whole_file
from supervisord_agent_client._client.origin import Origin
from supervisord_agent_client.home import Home


class RelaySettings(msgspec.Struct, frozen=True):
    options: dict[str, Any]
    """Those of `sva relay`. The URL may hold a secret."""
    origin: Origin
    """What the fleet's jobs inherit, however the daemon of the day was started."""
    home: str
    walls: list[str]
    """The ways in which whoever asked for the relay was sandboxed."""


def read(home: Home) -> RelaySettings | None:
    try:
        return msgspec.json.decode(_path(home).read_bytes(), type=RelaySettings)
    except FileNotFoundError:
        return None
    except (OSError, msgspec.DecodeError) as error:
        raise StorageError(
            f"Cannot read {_path(home)}: {error}. Run `sva daemon --relay` again."
        ) from None


def write(home: Home, settings: RelaySettings | None) -> None:
    umask = os.umask(0o077)
    try:
        if settings is None:
            _path(home).unlink(missing_ok=True)
        else:
            whole_file.write(_path(home), msgspec.json.encode(settings))
    except OSError as error:
        raise StorageError(
            f"Cannot write {_path(home)}: {error.strerror}. Check the disk."
        ) from None
    finally:
        os.umask(umask)


def _path(home: Home) -> Path:
    return home.path / "relay-settings.json"
