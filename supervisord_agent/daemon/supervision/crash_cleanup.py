"""Removing what a crash left half done."""

import asyncio
import os
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Self

from supervisord_agent.files import tree
from supervisord_agent.files.job_folder import WARM_UP_PREFIX, JobFolder, folder_names, spare_of
from supervisord_agent.store import queries
from supervisord_agent.store.writer import Store, Transaction
from supervisord_agent.system.processes import BOOT_ID
from supervisord_agent_client import StorageError

_BATCH = 200


def remove_scratch(home: str) -> None:
    # After a power cut, the spare can be a used folder whose rename was lost. A launcher that was
    # killed during its warm-up leaves its folder behind.
    for path in (Path(spare_of(home)), *Path(home).glob(f"{WARM_UP_PREFIX}*")):
        tree.remove(str(path))


class Sweep:
    """Looks through every job's folder, unless the last daemon left the home in order.

    A daemon that stops in good order says so in the link `in-order`. That counts only in the same
    boot, because a power cut can bring back a file that was deleted.
    """

    def __init__(self, home: str) -> None:
        self._home = home
        self._link = Path(home, "in-order")
        self._is_done = False

    def __enter__(self) -> Self:
        with suppress(OSError):
            boot_id = os.readlink(self._link)
            self._link.unlink()
            self._is_done = boot_id == BOOT_ID
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._is_done and error is None:
            with suppress(OSError):
                self._link.symlink_to(BOOT_ID)

    async def run(self, store: Store) -> None:
        if not self._is_done:
            with suppress(StorageError, OSError):  # The next daemon tries again.
                await _remove_stale_start_files(self._home, store)
                self._is_done = True


async def _remove_stale_start_files(home: str, store: Store) -> None:
    """A start file holds secrets. This goes in small batches, while the daemon serves."""
    names = folder_names(home)

    def next_suspects() -> list[JobFolder] | None:
        folders = [JobFolder(home, name) for name in islice(names, _BATCH)]
        suspects = [each for each in folders if each.has_start_file() or each.was_withdrawn()]
        return suspects if folders else None

    while (suspects := await asyncio.to_thread(next_suspects)) is not None:
        if suspects:
            await store.run(_settle, suspects)


def _settle(tx: Transaction, folders: list[JobFolder]) -> None:
    """Runs as store work, so that no job can start meanwhile."""
    for folder in folders:
        job = queries.by_id_if_known(tx, folder.job_id)
        if job is not None and job.dir != folder.path:
            continue
        if job is None or job.state == "queued":  # Its start was never committed.
            if folder.has_start_file():
                # The start file goes last, so that an interrupted sweep finds the folder again.
                folder.remove("command", "output", ".exit")
                tree.remove(folder.path)
        elif job.done:
            folder.tidy()
