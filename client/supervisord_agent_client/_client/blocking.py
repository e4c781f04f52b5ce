"""`Client`, which blocks the calling thread during each call."""

import functools
from collections.abc import Callable, Generator
from contextlib import closing
from typing import Concatenate, ParamSpec, Self, TypeVar, cast

from . import calls, download, events, excerpts, shell, steering
from .inbox import peek_inbox
from .link import Pending, Steps
from .session import Items, Session

P = ParamSpec("P")
T = TypeVar("T")


def _call(
    steps_of: Callable[Concatenate[Session, P], Steps[T]],
) -> Callable[Concatenate[Session, P], T]:
    @functools.wraps(steps_of)
    def method(self: Session, /, *args: P.args, **kwargs: P.kwargs) -> T:
        with closing(steps_of(self, *args, **kwargs)) as steps:
            try:
                while True:
                    next(steps).wait()
            except StopIteration as finished:
                return cast(T, finished.value)

    return method


def _stream(
    items_of: Callable[Concatenate[Session, P], Items[T]], *, starts_at_once: bool = False
) -> Callable[Concatenate[Session, P], Generator[T, None, None]]:
    """`starts_at_once` makes the first request in the call, not at the first `next`."""

    def iterate(items: Items[T]) -> Generator[T, None, None]:
        with closing(items):
            for item in items:
                if isinstance(item, Pending):
                    item.wait()
                else:
                    yield item

    @functools.wraps(items_of)
    def method(self: Session, /, *args: P.args, **kwargs: P.kwargs) -> Generator[T, None, None]:
        items = items_of(self, *args, **kwargs)
        if starts_at_once:
            cast(Pending, next(items)).wait()
        return iterate(items)

    return method


class Client(Session):
    """A connection to the daemon that any number of threads can share."""

    start = _call(calls.start)
    run = _call(calls.run)
    wait = _call(calls.wait)
    wait_any = _call(calls.wait_any)
    wait_ready = _call(calls.wait_ready)
    check_ready = _call(calls.check_ready)
    get = _call(calls.get)
    find = _call(calls.find)
    pick_up = _call(calls.pick_up)
    list = _call(calls.list_jobs)
    read = _call(calls.read)
    follow = _stream(calls.follow)
    search = _call(calls.search)
    excerpt = _call(excerpts.excerpt)
    lines = _call(excerpts.lines)
    download_all = _call(download.download_all)
    download = _call(download.download)  # Last, because it hides the module.
    send = _call(calls.send)
    resize = _call(calls.resize)
    screen = _call(calls.screen)
    restart = _call(calls.restart)
    cancel = _call(calls.cancel)
    signal = _call(calls.signal)
    pause = _call(steering.pause)
    resume = _call(steering.resume)
    set_priority = _call(steering.set_priority)
    events = _stream(events.events, starts_at_once=True)
    inbox = _call(calls.inbox)
    peek_inbox = _call(peek_inbox)
    ack = _call(calls.ack)
    environment = _call(shell.environment)
    resolve_sandbox = _call(shell.resolve_sandbox)
    shell_state = _call(shell.shell_state)
    keep_shell_state = _call(shell.keep_shell_state)
    reset_shell_state = _call(shell.reset_shell_state)
    queues = _call(calls.queues)
    set_queue = _call(steering.set_queue)
    reset_queue = _call(steering.reset_queue)
    pause_queue = _call(calls.pause_queue)
    resume_queue = _call(calls.resume_queue)
    add_schedule = _call(calls.add_schedule)
    schedules = _call(calls.schedules)
    remove_schedule = _call(calls.remove_schedule)
    idle = _call(calls.idle)
    release = _call(calls.release)
    activate = _call(calls.activate)
    clean = _call(calls.clean)
    daemon_listens = _call(calls.daemon_listens)
    status = _call(calls.status)
    shutdown = _call(calls.shutdown)

    def close(self) -> None:
        """Close the connection. Jobs keep running."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
