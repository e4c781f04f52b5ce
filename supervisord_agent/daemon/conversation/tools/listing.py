"""`job_list`: what a model that has lost its context needs to know."""

import asyncio

from msgspec.structs import replace

from supervisord_agent.store import queries, sessions
from supervisord_agent.store.writer import Transaction
from supervisord_agent_client import Job, text
from supervisord_agent_client.protocol import wire
from supervisord_agent_client.protocol.conversation import Listing, ListJobs

from ...api import jobs
from .login import LOGIN
from .staleness import changed_files
from .turn import Turn, tool

_UNFINISHED = 50
_LOOKED_AT = 500
_OF_EACH_KIND = 5
_LATEST = 2
_SLOW_SECONDS = 5
_LINE_WIDTH = 160


@tool
async def list_jobs(turn: Turn, op: ListJobs) -> Listing:
    daemon, unfinished = turn.daemon, [live.job for live in turn.unfinished()]
    leaving = await jobs.list_jobs(turn.call, wire.List(limit=_UNFINISHED, with_leftovers=True))
    newest, in_session = await daemon.store.read_aside(_newest, turn.call.owner, op.session)
    listed = {job.id for job in unfinished + leaving}
    others = [job for job in newest if job.done and job.id not in listed and _is_the_models(job)]
    finished = _those_that_matter(others)
    outdated = await changed_files([*filter(_is_weighty, finished)], str(daemon.home), ended=True)
    listing = Listing(
        unfinished=await _with_last_lines(turn, unfinished[:_UNFINISHED]),
        unfinished_count=len(unfinished),
        with_leftovers=await turn.described([*filter(_is_the_models, leaving)]),
        finished=await _with_last_lines(turn, finished),
        outdated=[job_id for job_id, changed in outdated.items() if changed.count],
    )
    if in_session:
        stored = await daemon.store.read(sessions.of_job, in_session)
        state = await asyncio.to_thread(stored.read)
        listing.session_cwd = (await turn.mask()).apply(state.shown_cwd)
    return listing


def _newest(tx: Transaction, owner: str, session: bool) -> tuple[list[Job], Job | None]:
    """The owner's latest jobs, and the last that ran in a session, which tells its sandbox."""
    found = queries.latest(tx, owner, "", _LOOKED_AT)[::-1]
    return found, next((job for job in found if session and queries.spec_of(tx, job).session), None)


def _is_the_models(job: Job) -> bool:
    """The model did not ask for a login, so it sees one only if that failed."""
    return not (job.ok and job.command.partition(" ")[0] == LOGIN)


def _is_weighty(job: Job) -> bool:
    return bool(job.name) or (job.duration or 0) >= _SLOW_SECONDS


def _those_that_matter(newest: list[Job]) -> list[Job]:
    """Only a command's last run counts, so a failure that has been mended is not listed."""
    runs: dict[tuple[str, str], list[Job]] = {}
    for job in newest:
        runs.setdefault((job.command, job.cwd), []).append(job)
    last = [each[0] for each in runs.values()]
    weighty = [each[0] for each in runs.values() if any(map(_is_weighty, each))]
    # Of many failures, a suite's says more than that of a `grep` or a typing error.
    failed = [job for job in last if not job.ok or job.broken_stages][: 4 * _OF_EACH_KIND]
    failed.sort(key=lambda job: job.output_bytes, reverse=True)
    chosen = {job.id for job in last[:_LATEST] + weighty[:_OF_EACH_KIND] + failed[:_OF_EACH_KIND]}
    return [job for job in last if job.id in chosen]


async def _with_last_lines(turn: Turn, listed: list[Job]) -> list[Job]:
    mask, described = await turn.mask(*listed), []
    for view in await turn.daemon.views.many(listed, tails=True, measured=True):
        view = await turn.daemon.supervisor.secrets.masked(view, mask)
        line = (view.tail or "").rstrip().rpartition("\n")[2].strip()
        described.append(replace(view, tail=text.shorten(line, _LINE_WIDTH)))
    return described
