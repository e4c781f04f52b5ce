"""Stopping a job so that its programs can say where they were, as pytest does after a Ctrl-C.

An INT to the whole process group would not do. In `pytest | tail; deploy` it would kill `tail`
with the report unread, and bash would go on to `deploy`, because pytest exits by itself. So:

- Shells are frozen. Each gets TERM when it has nothing left to wait for, and so starts nothing new.
- Programs get INT. Once they have exited or their time is up, all that is left gets TERM.
- The later stages of a pipeline get no INT, and their TERM comes later still.
"""

import _signal
import time
from collections.abc import Callable, Iterator

from supervisord_agent.system import processes
from supervisord_agent.system.processes import Process

# Parts of the grace period. The rest is for the last TERM to act.
_TO_REPORT, _TO_FLUSH = 0.6, 0.2
# Their child would get a second INT, which cuts its report short.
_PASS_INT_ON = ("uv", "timeout")


def interrupt(
    list_members: Callable[[], list[Process]], group: int, grace: float
) -> Iterator[bool]:
    """Yields whenever it has to wait, and ends once every process has had its TERM."""
    readers = pipe_readers(list_members())

    def is_script(process: Process) -> bool:
        return process.pid not in readers and process.is_shell()

    processes.Pause().stop(lambda: list(filter(is_script, list_members())))
    members = list_members()
    readers = pipe_readers(members)
    shells = list(filter(is_script, members))
    frozen = {each.pid for each in shells}
    spared = frozen | readers
    reporting = [each for each in in_foreground(members, group) if each.pid not in spared]
    for process in reporting:
        processes.send_signals(process, _signal.SIGINT)
    for process in reversed(members):
        if process.pid not in frozen:  # The job may be paused.
            processes.send_signals(process, _signal.SIGCONT)
    terminated: set[int] = set()

    def terminate(doomed: list[Process]) -> None:
        for process in doomed:
            if process.pid not in terminated:
                terminated.add(process.pid)
                processes.send_signals(process, _signal.SIGTERM, _signal.SIGCONT)

    def await_exit(awaited: list[Process], seconds: float) -> Iterator[bool]:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and any(each.is_alive() for each in awaited):
            # `make` cannot exit while the shell of its recipe is frozen.
            parents = {each.parent for each in members if each.is_alive()}
            terminate([each for each in shells if each.pid not in parents])
            yield True

    yield from await_exit(reporting, grace * _TO_REPORT)
    # What a shell starts from now on is its clean-up, which is spared as in any cancel.
    members = list_members()
    terminate([each for each in members if each.pid not in spared])
    yield from await_exit([each for each in members if each.pid in readers], grace * _TO_FLUSH)
    terminate(members)


def in_foreground(members: list[Process], group: int) -> list[Process]:
    """Those that a Ctrl-C is meant for. A script starts `command &` with INT ignored."""
    groups = {group, *(each.group for each in _commands(members))}  # `timeout` makes its own.
    parents = {each.parent for each in members}
    return [
        each
        for each in members
        if each.group in groups and not each.ignores(_signal.SIGINT)
        if not (each.pid in parents and each.name() in _PASS_INT_ON)
    ]


def pipe_readers(members: list[Process]) -> set[int]:
    """The PIDs of each pipeline's later stages, if something may still write to them."""
    inputs = {each.pid: processes.stdin_of(each.pid) for each in members}
    piped = {inputs[it.pid] for it in _commands(members) if inputs[it.pid] != inputs[it.parent]}
    # Not only stdout: pytest moves that to another descriptor while a test runs.
    fed = piped & {pipe for each in members for pipe in each.pipes_written()}
    return {pid for pid, source in inputs.items() if source in fed}


def _commands(members: list[Process]) -> list[Process]:
    shells = {each.pid for each in members if each.is_shell()}
    return [each for each in members if each.parent in shells]
