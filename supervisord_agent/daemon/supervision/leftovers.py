"""Stopping the processes that a job's ended attempts have left behind."""

import asyncio
from contextlib import closing

from supervisord_agent.files.job_folder import JobFolder

from .keeper_pool import KeeperLink
from .kill_lost import kill_processes_of


async def stop_leftovers(folders: list[JobFolder], grace: float) -> list[int]:
    """Returns the processes that survived."""
    answers = await asyncio.gather(*(_ask_to_stop(folder, grace) for folder in folders))
    if None in answers:  # The leftovers had exited already, or their keeper was killed.
        answers.append(await asyncio.to_thread(kill_processes_of, folders[-1], None))
    return list({pid: None for answer in answers for pid in answer or ()})


async def _ask_to_stop(folder: JobFolder, grace: float) -> list[int] | None:
    """The processes that survived, if their keeper answers."""
    survivors = None
    if (connection := await asyncio.to_thread(folder.connect)) is not None:
        with closing(KeeperLink(connection)) as link:
            link.send("stop", grace=grace)
            while survivors is None and (message := await link.receive()):
                survivors = message.get("survivors")
    return survivors
