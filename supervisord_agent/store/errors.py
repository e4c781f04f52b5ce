"""Turning failures of the disk, the database and the machine into errors with a next step."""

import errno
import sqlite3

from supervisord_agent import prerequisites
from supervisord_agent_client import StorageError
from supervisord_agent_client.home import Home

_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def out_of_descriptors(error: Exception) -> bool:
    """If so, nothing is wrong with the file that the error names."""
    return isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE)


def damaged(home: Home, how: object) -> StorageError:
    return StorageError(
        f"{home.database} is damaged: {how}. Stop the daemon and restore a copy, "
        "or move sva.db* aside: that forgets all keys."
    )


def explain(home: Home, error: sqlite3.Error | OSError) -> StorageError:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF  # The low byte is the main code.
    if code in _DAMAGE:
        return damaged(home, error)
    if code == sqlite3.SQLITE_ERROR:  # Not the disk's doing. A build without JSON gives it.
        found = prerequisites.sqlite()
        return StorageError(
            f"SQLite {found.version} refused a statement on {home.database}: {error}. "
            f"Unless the database was edited, this SQLite lacks something. {found.fix}"
        )
    if code == sqlite3.SQLITE_BUSY:
        return StorageError(
            f"{home.database} is locked by another process, such as a daemon that was stopped in "
            "a commit. Continue or end that process (`fuser` finds it), then try again."
        )
    if out_of_descriptors(error):
        return StorageError(
            f"The daemon of {home} is out of descriptors: {error}. "
            "Close some clients, or start it with a higher `ulimit -Hn`, then try again."
        )
    return StorageError(
        f"Storage in {home} failed: {error}. Check its free space and permissions, then try again."
    )
