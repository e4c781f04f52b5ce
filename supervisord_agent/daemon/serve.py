"""The daemon's parts, started and stopped in order."""

import asyncio
import gc
import logging
import os
import resource
import signal
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, closing
from dataclasses import replace
from functools import partial

import zmq

from supervisord_agent.settings import Settings
from supervisord_agent.store.writer import Store
from supervisord_agent.system import mounts, walls
from supervisord_agent.system.sd_notify import Notifier
from supervisord_agent_client import StorageError, SvaError, __version__
from supervisord_agent_client.home import Home

from . import troubles
from .api import jobs, machine, starting, steering, streams
from .api.callers import Callers
from .api.sockets import ControlServer, Publisher
from .api.table import Daemon, request_type
from .cleaner import Cleaner
from .conversation.tools import builtin, listing, requests, shell, terminal, waiting
from .dispatcher import Dispatcher
from .identity import embargo
from .identity.home_lock import HomeLock, loss, watch
from .own_relay import OwnRelay
from .supervision.crash_cleanup import sweeper
from .supervision.supervisor import Supervisor
from .worker import watch_fork_server

log = logging.getLogger(__name__)

# Importing these fills the table of handlers.
_HANDLING = (jobs, machine, starting, steering, streams)
_HANDLING_TOOLS = (builtin, listing, requests, shell, terminal, waiting)

_OWN_DESCRIPTORS = 40
_THREADS = 8


async def serve(
    home: Home, settings: Settings, lock: HomeLock, on_demand: bool, on_ready: Callable[[], None]
) -> None:
    """Serve until told to stop. Raises if the home stops being this daemon's."""
    own_confinement = walls.confinement_of(os.getpid())  # Before the descriptor limit is raised.
    settings = _within_descriptor_limit(settings)
    mounts.remote()  # Open the mount table now. Later there may be no descriptor for it.
    notifier = Notifier()
    loop = asyncio.get_running_loop()
    loop.set_default_executor(_started_threads())
    stops: asyncio.Queue[SvaError | None] = asyncio.Queue()  # An error, unless it was asked for.
    stop = partial(stops.put_nowait, None)
    signalled = asyncio.Event()

    def stop_for_good() -> None:
        signalled.set()
        stop()

    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        loop.add_signal_handler(number, stop_for_good)

    def check_lock() -> None:  # Any thread may call this.
        if not lock.is_ours():
            loop.call_soon_threadsafe(stops.put_nowait, loss(home.daemon_lock))
            raise loss(home.daemon_lock)

    def start(part: Coroutine[None, None, None]) -> None:
        parts.callback(asyncio.create_task(part).cancel)

    async with AsyncExitStack() as parts:
        start(watch_fork_server(stops.put_nowait))
        embargo.refuse_shared_database(home)
        sweep = parts.enter_context(sweeper(str(home)))
        store = await parts.enter_async_context(Store(home, settings, check_lock))
        found, is_copy = await store.run(embargo.decide, own_confinement, on_demand)
        store.embargo = found.cause if found else None
        start(sweep(store))
        supervisor = Supervisor(home, store)
        await supervisor.recover()
        dispatcher = Dispatcher(str(home), store, supervisor)
        cleaner = Cleaner(str(home), store, settings, supervisor.live)
        start(dispatcher.run())
        start(cleaner.run())
        inherited = own_confinement if on_demand else {}
        callers = Callers(inherited, found, settings.allow_sandboxed_callers)

        async def activate() -> bool:
            await store.run(lambda tx: embargo.record(tx.home, tx.store_id, own_confinement))
            lifted, store.embargo = store.embargo, None
            callers.note_activation()
            dispatcher.wake()
            cleaner.may_run.set()
            return lifted is not None

        # A copy is not cleaned up until it is activated, since it may be a backup. If it has no
        # stored work, its first job activates it.
        if not is_copy:
            cleaner.may_run.set()
        elif found is None:
            start(_at_first_job(store, activate))
        daemon = Daemon(
            home, settings, store, supervisor, dispatcher, cleaner, callers, stop, activate
        )
        store.listeners.append(lambda event: notifier.changed.set())
        check_lock()  # Binding would take the sockets from a daemon that has the lock now.
        lock.record_build()
        relay = OwnRelay(home)
        control = home.endpoint("control")
        try:
            with (
                zmq.Context() as context,
                closing(Publisher(context, home.endpoint("events"), store)),
                closing(ControlServer(context, control, request_type(), daemon.answer)),
            ):
                watch(home, stops.put_nowait)
                gc.freeze()  # Spare later collections the objects that are loaded by now.
                on_ready()
                if on_demand:  # Whoever started it is about to run something.
                    start(supervisor.warm_up())
                log.info("Version %s serves %s as process %d.", __version__, home, os.getpid())
                async with notifier.serving(partial(machine.status, daemon)):
                    keeping_up = asyncio.create_task(relay.keep_up())
                    failure = await stops.get()
                    keeping_up.cancel()
                    if signalled.is_set():  # It still needs us, to send the last events.
                        await relay.stop()
        except zmq.ZMQError as error:
            raise StorageError(
                f"Cannot make the sockets in {home}: {error}. "
                "Check its free space, or set SVA_HOME to a folder on a local disk."
            ) from error
        if failure is not None:
            raise failure
        log.info("Stopping. The next daemon takes over %d unfinished jobs.", len(supervisor.live))


async def _at_first_job(store: Store, act: Callable[[], Awaitable[object]]) -> None:
    accepted = asyncio.Event()
    store.listeners.append(lambda event: accepted.set() if not event.job.done else None)
    await accepted.wait()
    await troubles.persist(act, "record that this copy is in use")


def _started_threads() -> ThreadPoolExecutor:
    """Start every thread now. Later, a job may have used up the user's process limit."""
    pool, all_started = ThreadPoolExecutor(_THREADS), threading.Event()
    try:
        for _ in range(_THREADS):
            pool.submit(all_started.wait)
    finally:
        all_started.set()
    return pool


def _within_descriptor_limit(settings: Settings) -> Settings:
    """Each running job takes a descriptor, and some must be left for clients."""
    _, limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    affordable = max(1, (limit - _OWN_DESCRIPTORS) // 2)
    if settings.max_running <= affordable:
        return settings
    log.warning("Running %d jobs at most, as `ulimit -Hn` is only %d.", affordable, limit)
    return replace(settings, max_running=affordable)
