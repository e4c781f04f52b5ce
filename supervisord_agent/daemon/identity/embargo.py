"""Whether this daemon may start the work that an earlier one accepted.

It may not if the home is a copy whose original is in use, because the work would run twice. Nor may
it if it is confined in a way that the earlier daemon was not, because the work would run in a
stranger's sandbox. Every daemon that may do so records itself in `served.json`, for the next.
"""

import os
from contextlib import suppress
from typing import NamedTuple

import msgspec

from supervisord_agent.files.job_folder import JobFolder, folders_with_sockets
from supervisord_agent.store import queries
from supervisord_agent.store.writer import Transaction
from supervisord_agent.system import confinement
from supervisord_agent.system.confinement import Confinement
from supervisord_agent_client import SvaError
from supervisord_agent_client.home import Home


class Embargo(NamedTuple):
    cause: str
    """Completes "No queued or scheduled job starts, because ...", and gives the next step."""
    accepted_in: Confinement | None = None
    """A daemon with no more confinement than this could start the work."""


class _Served(msgspec.Struct):
    home: str
    store_id: str
    confinement: Confinement


def decide(tx: Transaction, own: Confinement, on_demand: bool) -> Embargo | None:
    """Store work. Whoever starts a daemon by hand has chosen its confinement."""
    if (last := _read(tx.home)) is not None and last.store_id == tx.store_id:
        if _is_live_original(last, tx.home):
            return Embargo(
                f"this home is a copy of {last.home}, which is in use. To use the copy in its "
                "place, stop the original's jobs and daemon, and then this daemon"
            )
        ways = confinement.beyond(own, last.confinement) if on_demand else []
        if ways and _has_stored_work(tx) and not confinement.may_succeed(own, last.confinement):
            return Embargo(
                f"the daemon was started with its own {confinement.describe(ways)}, and this work "
                "was accepted outside that. Run `sva list` outside it or, to run the work here, "
                "`sva daemon --detach --take-over`",
                last.confinement,
            )
    _write(_Served(tx.home, tx.store_id, own))
    return None


def _is_live_original(last: _Served, home: str) -> bool:
    with suppress(OSError, SvaError):
        there = _read(last.home)
        if there and there.store_id == last.store_id and not os.path.samefile(last.home, home):
            keepers = (folder.keeper_listens() for folder in folders_with_sockets(last.home))
            return Home(last.home).daemon_listens() or any(keepers)
    return False


def _has_stored_work(tx: Transaction) -> bool:
    return queries.has_schedules(tx) or any(
        job.state == "queued"
        or job.attempt <= job.retries
        or job.restart is not None
        or JobFolder(tx.home, job.id, job.attempt).has_start_file()
        for job, _ in queries.unfinished(tx)
    )


def _read(home: str) -> _Served | None:
    with suppress(OSError, msgspec.DecodeError), open(f"{home}/served.json", "rb") as file:
        return msgspec.json.decode(file.read(), type=_Served)
    return None


def _write(served: _Served) -> None:
    path = f"{served.home}/served.json"
    if served != _read(served.home):
        with suppress(OSError):  # A daemon must start on a full disk too, to clean it up.
            with open(f"{path}.new", "wb") as file:
                file.write(msgspec.json.encode(served))
            os.rename(f"{path}.new", path)
