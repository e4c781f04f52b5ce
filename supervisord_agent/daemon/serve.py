"""The daemon's parts, started and stopped in order."""

import asyncio
import gc
import logging
import os
import resource
import signal
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import zmq

from supervisord_agent import __version__
from supervisord_agent.settings import Settings
from supervisord_agent.store.writer import Store
from supervisord_agent.system import mounts
from supervisord_agent.system.sd_notify import Notifier
from supervisord_agent_client import StorageError
from supervisord_agent_client.home import Home

from .api.control_socket import ControlServer
from .api.handlers import Handlers
from .api.publisher import Publisher
from .cleaner import Cleaner
from .dispatcher import Dispatcher
from .supervision.supervisor import Supervisor

log = logging.getLogger(__name__)

_OWN_DESCRIPTORS = 40
_THREADS = 8


async def serve(home: Home, settings: Settings, on_ready: Callable[[], None]) -> None:
    """Serve until told to stop. The caller holds the home's lock."""
    settings = _within_descriptor_limit(settings)
    mounts.remote()  # Open the mount table now. Later there may be no descriptor for it.
    notifier = Notifier()
    asyncio.get_running_loop().set_default_executor(_started_threads())
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with (
        Store(home, settings) as store,
        Supervisor(home, store) as supervisor,
        Dispatcher(str(home), store, supervisor) as dispatcher,
        Cleaner(str(home), store, settings) as cleaner,
    ):
        handlers = Handlers(home, settings, store, supervisor, dispatcher, cleaner, stop.set)
        store.listeners.append(lambda event: notifier.status_changed())
        try:
            with (
                zmq.Context() as context,
                closing(Publisher(context, home.endpoint("events"), store)),
                closing(ControlServer(context, home.endpoint("control"), handlers.handle)),
            ):
                gc.freeze()  # Spare later collections the objects that are loaded by now.
                on_ready()
                log.info("Version %s serves %s as process %d.", __version__, home, os.getpid())
                async with notifier.serving(handlers.status):
                    await stop.wait()
        except zmq.ZMQError as error:
            raise StorageError(
                f"Cannot make the sockets in {home}: {error}. "
                "Check its free space, or set SVA_HOME to a folder on a local disk."
            ) from error
        log.info("Stopping. The %d unfinished jobs are not affected.", len(supervisor.live))


def _started_threads() -> ThreadPoolExecutor:
    """Start every thread now. Later, a job may have used up the user's process limit."""
    pool, everyone = ThreadPoolExecutor(_THREADS), threading.Barrier(_THREADS)
    try:
        for _ in range(_THREADS):
            pool.submit(everyone.wait)
    except RuntimeError:
        everyone.abort()  # Free the threads that did start, so that the process can exit.
        raise
    return pool


def _within_descriptor_limit(settings: Settings) -> Settings:
    """Each running job takes a descriptor, and some must be left for clients."""
    _, limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    affordable = max(1, (limit - _OWN_DESCRIPTORS) // 2)
    if settings.max_running <= affordable:
        return settings
    log.warning("Running %d jobs at most, as `ulimit -Hn` is only %d.", affordable, limit)
    return replace(settings, max_running=affordable)
