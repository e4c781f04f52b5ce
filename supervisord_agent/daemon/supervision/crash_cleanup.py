"""Removing what a crash left half done."""

import asyncio
import os
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from supervisord_agent.files import tree
from supervisord_agent.files.job_folder import SPARE, WARM_UP_PREFIX, JobFolder, folder_names
from supervisord_agent.store import queries
from supervisord_agent.store.writer import Store, Transaction
from supervisord_agent.system.processes import BOOT_ID
from supervisord_agent_client import StorageError

from ..worker import run_in_steps


@contextmanager
def sweeper(home: str) -> Iterator[Callable[[Store], Coroutine[None, None, None]]]:
    """Gives a task that removes stale start files, which hold secrets, while the daemon serves.

    A daemon that stops in good order says so in the link `in-order`, which spares the next one the
    task. That counts only in the same boot, because a power cut can bring back a deleted file.
    """
    # After a power cut, the spare can be a used folder whose rename was lost. A launcher that was
    # killed during its warm-up leaves its folder behind.
    for path in (Path(home, SPARE), *Path(home).glob(f"{WARM_UP_PREFIX}*")):
        tree.remove(str(path))
    link, is_in_order, suspects = Path(home, "in-order"), False, []
    with suppress(OSError):
        boot_id = os.readlink(link)
        link.unlink()
        is_in_order = boot_id == BOOT_ID

    def search() -> Iterator[None]:
        for folder in (JobFolder(home, name) for name in folder_names(home)):
            if folder.has(".start") or folder.has(".cancelled"):
                suspects.append(folder)
            yield

    async def sweep(store: Store) -> None:
        nonlocal is_in_order
        if not is_in_order:
            with suppress(StorageError, OSError):  # The next daemon tries again.
                await run_in_steps(search())
                for finished in await store.run(_settle, suspects):
                    await asyncio.to_thread(finished.tidy)
                is_in_order = True

    yield sweep
    if is_in_order:
        with suppress(OSError):
            link.symlink_to(BOOT_ID)


def _settle(tx: Transaction, folders: list[JobFolder]) -> list[JobFolder]:
    """Runs as store work, so that no job can start meanwhile.

    Returns the folders of finished jobs, to be tidied after the commit. A job may have finished in
    this very transaction, and until that is committed, its folder is the only record of a cancel.
    """
    finished = []
    for folder in folders:
        job = queries.by_id_if_known(tx, folder.job_id)
        if job is not None and job.dir != folder.path:
            continue
        if job is None or job.state == "queued":  # Its start was never committed.
            if folder.has(".start"):
                # The start file goes last, so that an interrupted sweep finds the folder again.
                folder.remove("command", "output", ".exit")
                tree.remove(folder.path)
        elif job.done:
            finished.append(folder)
    return finished
