"""The database file: opening it, its format, and errors that say what to do when it fails.

`schema.sql` makes a new database, and `migrations/` brings an old one up to date. `user_version` is
the number of the last migration that it needs.
"""

import errno
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from supervisord_agent import prerequisites
from supervisord_agent.files.job_folder import folder_names
from supervisord_agent_client import StorageError
from supervisord_agent_client.home import Home

_MIGRATIONS = sorted(Path(__file__).with_name("migrations").glob("*.sql"))


def check_version(db: sqlite3.Connection, home: Home) -> int:
    version: int = db.execute("PRAGMA user_version").fetchone()[0]
    if version > len(_MIGRATIONS):
        raise StorageError(
            f"{home.database} has schema version {version}, and this build knows only up to "
            f"{len(_MIGRATIONS)}. Upgrade supervisord-agent. The database was not changed."
        )
    return version


def open_read_only(home: Home) -> sqlite3.Connection:
    prerequisites.sqlite().require()  # An older one could take a sound database for damaged.
    return sqlite3.connect(f"{home.database.as_uri()}?mode=ro", uri=True)


@contextmanager
def snapshot(stored: sqlite3.Connection, version: int) -> Iterator[sqlite3.Connection]:
    """One unchanging view in today's format. An older database is migrated in a copy."""
    with closing(sqlite3.connect(":memory:")) as copy:
        db = stored
        if version < len(_MIGRATIONS):
            stored.backup(copy)
            migrate(copy, version)
            db = copy
        db.execute("BEGIN")
        yield db


def verify(home: Home) -> int:
    """Returns its version. Raises `StorageError` if it is damaged or too new."""
    refuse_emptied(home)
    with closing(open_read_only(home)) as db:
        version = check_version(db, home)
        if (verdict := db.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
            raise _damaged(home, verdict)
    return version


def refuse_emptied(home: Home) -> None:
    """SQLite treats an empty file as a new database, in which every key could start again."""
    if home.database.exists() and not home.database.stat().st_size and any(folder_names(str(home))):
        raise _damaged(home, "it is empty, though jobs have run here")


def prepare(db: sqlite3.Connection, home: Home) -> None:
    version = check_version(db, home)  # First, because setting the journal mode is a write.
    db.execute("PRAGMA page_size = 1024")  # A commit changes a row or two in each of ten trees.
    db.execute("PRAGMA journal_mode = WAL")
    db.execute("PRAGMA wal_autocheckpoint = 4000")  # SQLite's usual 4 MB, in these small pages.
    db.execute("PRAGMA synchronous = FULL")
    db.execute("PRAGMA secure_delete = ON")
    migrate(db, version)


def migrate(db: sqlite3.Connection, version: int) -> None:
    """All in one commit, so that a failure leaves a database that its own release can open."""
    if scripts := _MIGRATIONS[version:] if version else [Path(__file__).with_name("schema.sql")]:
        steps = ";".join(script.read_text() for script in scripts)
        db.executescript(f"BEGIN; {steps}; PRAGMA user_version = {len(_MIGRATIONS)}; COMMIT")


def out_of_descriptors(error: Exception) -> bool:
    """If so, nothing is wrong with the file that the error names."""
    return isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE)


def _damaged(home: Home, how: object) -> StorageError:
    return StorageError(
        f"{home.database} is damaged: {how}. Stop the daemon and restore a copy. Or, when no job "
        "is running, move sva.db* aside, which forgets past jobs and keys."
    )


def explain(home: Home, error: sqlite3.Error | OSError) -> StorageError:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF  # The low byte is the main code.
    if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
        return _damaged(home, error)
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
