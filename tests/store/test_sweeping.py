"""The sweep after a crash shares its transaction with other work, which a kill can undo."""

import asyncio
from types import SimpleNamespace

from supervisord_agent.daemon.supervision.crash_cleanup import sweeper
from supervisord_agent.files.job_folder import JobFolder
from supervisord_agent.store import lifecycle


def test_the_record_of_a_cancel_stays_until_the_cancel_is_committed(store):
    def after_the_cancel(tx, work, *arguments):
        lifecycle.finish(tx, job.id, lifecycle.cancelled_unstarted())
        result = work(tx, *arguments)
        before_the_commit.append(folder.has(".cancelled"))
        return result

    def run(*work):
        return asyncio.to_thread(store.run, after_the_cancel, *work)

    job, before_the_commit = store.start(), []
    folder = JobFolder(str(store.home), job.id)
    assert folder.withdraw()
    with sweeper(str(store.home)) as sweep:
        asyncio.run(sweep(SimpleNamespace(run=run)))
    assert (before_the_commit, folder.has(".cancelled")) == ([True], False)
