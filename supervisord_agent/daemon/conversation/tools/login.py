"""A session's first job, which loads the user's login files."""

import asyncio
import shlex
from weakref import WeakValueDictionary

from supervisord_agent.shell.state import State
from supervisord_agent.store.sessions import StoredState
from supervisord_agent_client.protocol import wire
from supervisord_agent_client.protocol.conversation import Login

from ...api import starting
from ...wait_deadline import Deadline
from .turn import Turn
from .variables import added_variables

LOGIN = "sva_load_login_files"
_LOGIN_TIMEOUT = 10.0
_SHORTEST_LOGIN_TIMEOUT = 5.0
_LOGIN_GRACE = 1.0
_AS_FOR_THE_COMMAND = ("cwd", "umask", "sandbox", "workspace", "writable", "launcher")

_logins: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()


async def log_in(turn: Turn, given: wire.JobSpec, stored: StoredState) -> Login | None:
    wait = min(_LOGIN_TIMEOUT, max(_SHORTEST_LOGIN_TIMEOUT, turn.call.wait or 0))
    async with _logins.setdefault(stored.path, asyncio.Lock()):
        if not (await asyncio.to_thread(stored.read)).is_new:
            return None
        deadline = Deadline(wait)
        state, login = await _run(turn, given, stored, wait)
        # Only now are the prompt's hooks known. A second job has them load the first directory.
        if not login and not deadline.passed and state.loaders():
            _, login = await _run(turn, given, stored, deadline.left)
        return login


async def _run(
    turn: Turn, given: wire.JobSpec, stored: StoredState, wait: float
) -> tuple[State, Login | None]:
    call, daemon, kept = turn.call, turn.daemon, added_variables(given, pty=False)
    spec = wire.JobSpec(
        command=shlex.join([LOGIN, *kept]),
        key=wire.new_token(),
        env=given.env | kept,
        timeout=2 * _LOGIN_TIMEOUT,
        session=True,
        **{name: getattr(given, name) for name in _AS_FOR_THE_COMMAND},
    )
    start = wire.Start(spec, spec.key, attend=True)
    job = (await starting.start(call._replace(wait=wait), start)).job
    live = await daemon.supervisor.current(job)
    if is_slow := not job.done:  # Its shell then exits with what it has loaded so far.
        await daemon.supervisor.cancel(live, _LOGIN_GRACE)
    daemon.inboxes.receive(call.owner, {job.id: True})
    state, changes = await asyncio.to_thread(stored.keep, live.job, even_if_stopped=True)
    job = (await turn.reader(live)).job
    if is_slow or changes != "kept" or not job.ok:
        return state, Login(job, "slow" if is_slow else "unfinished")
    return state, Login(job, "noise") if (job.tail or "").strip() else None
