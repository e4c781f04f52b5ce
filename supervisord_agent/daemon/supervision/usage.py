"""What jobs' processes do at this moment. It blocks, and is done only when someone asks."""

import os
import time
from contextlib import closing, suppress
from functools import partial

import psutil

from supervisord_agent.files.job_folder import JobFolder
from supervisord_agent.files.observe import shell_of
from supervisord_agent.keeper.interruption import pipe_readers
from supervisord_agent.keeper.sandbox.sandbox import helpers_among, is_init
from supervisord_agent.store.validation import shown
from supervisord_agent.system import linux, processes
from supervisord_agent.system.processes import Process
from supervisord_agent_client import Job, Leftover, Usage

from .live_job import LiveJob

# The kernel counts in hundredths of a second, so a shorter span would give noise.
_SHORTEST_SPAN = 0.25
_MOST_LEFTOVERS = 256
_LONGEST_COMMAND = 200
# These print nothing until their input ends, or until a buffer of a few KB is full.
_HOLDS_OUTPUT = {
    *("tail", "sort", "wc", "tac", "column", "head", "cut", "tr", "uniq"),
    *("grep", "sed", "awk", "gawk", "mawk", "jq"),
}
_UNBUFFERED = {"--line-buffered", "--unbuffered"}


def trees(jobs: list[LiveJob]) -> dict[LiveJob, list[Process]]:
    """Each job's processes: all those below its keeper, or below its sandbox's `init.py`."""
    parents = {live: parent for live in jobs if (parent := _parent_of(live))}
    children = processes.living_children() if parents else {}
    return {
        live: processes.descendants([parent], children, live.folder().home)
        for live, parent in parents.items()
    }


def _parent_of(live: LiveJob) -> int | None:
    """A job whose keeper was killed has another parent, whose other children are not the job's."""
    with suppress(OSError):
        if (marker := live.folder().read_marker()) and not shell_of(marker):
            return None  # Its PID is of another namespace.
    shell = processes.inspect(live.pid) if live.pid else None
    parent = shell and processes.inspect(shell.parent)
    return parent.pid if parent and (parent.name() == "sva-keeper" or is_init(parent)) else None


def listening(tree: list[Process]) -> set[tuple[str, int]]:
    addresses: set[tuple[str, int]] = set()
    for process in tree:
        with suppress(psutil.Error):
            sockets = psutil.Process(process.pid).net_connections("tcp")
            addresses |= {each.laddr for each in sockets if each.status == psutil.CONN_LISTEN}
    return addresses


def measure(jobs: list[LiveJob]) -> dict[str, Usage]:
    return {live.job.id: _measure(live, tree) for live, tree in trees(jobs).items()}


def _measure(live: LiveJob, tree: list[Process]) -> Usage:
    cpu_seconds, now = sum(process.cpu_seconds() for process in tree), time.time()
    then, cpu_then, percent = live.cpu_sample or (live.start_time, 0.0, 0.0)
    if now - then >= _SHORTEST_SPAN:
        percent = round(100 * max(0, cpu_seconds - cpu_then) / (now - then), 1)
        live.cpu_sample = (now, cpu_seconds, percent)
    readers = pipe_readers(tree) if len(tree) > 1 else set()
    main = max(tree, key=partial(_rank_as_main_program, readers), default=None)
    return Usage(
        cpu_seconds=round(cpu_seconds, 2),
        cpu_percent=percent,
        memory=sum(process.memory() for process in tree),
        processes=len(tree),
        ports=sorted({port for _, port in listening(tree)}),
        quiet_seconds=round(silence(live)[0], 3),
        watches_files=any(process.watches_files() for process in tree),
        held_by=next((it.name() for it in tree[::-1] if it.pid in readers and _holds(it)), None),
        program=_command_of(main) if main and len(tree) > 1 else None,
    )


def silence(live: LiveJob) -> tuple[float, bool]:
    """For how many seconds the job has printed nothing, and whether it has ever printed."""
    writes = []
    for stream in ("output", "stderr"):
        with suppress(OSError):
            if (found := os.stat(live.folder().file(stream))).st_size:
                writes.append(found.st_mtime)
    return max(0, time.time() - max(writes, default=live.start_time)), bool(writes)


def _rank_as_main_program(readers: set[int], process: Process) -> tuple[bool, bool, int, int]:
    """One that runs, or else the newest that does not just wait for a pipeline's earlier stage."""
    return process.state in b"RD", process.pid not in readers, process.start_ticks, process.pid


def _command_of(process: Process) -> str:
    program, *arguments = process.arguments() or [process.name()]
    command = " ".join([os.path.basename(program), *arguments])
    if len(command) > _LONGEST_COMMAND:  # Between words: half a secret cannot be masked.
        command = command[:_LONGEST_COMMAND].rpartition(" ")[0]
    return shown(os.fsencode(command))


def _holds(process: Process) -> bool:
    return process.name() in _HOLDS_OUTPUT and not _UNBUFFERED.intersection(process.arguments())


def leftovers(job: Job, folder: JobFolder) -> list[Leftover] | None:
    """A finished job's processes. `None` if they cannot be seen from here."""
    try:
        if (connection := folder.connect()) is None:
            return []
        with closing(connection):
            pid = linux.peer_pid(connection.fileno())
            if not pid or pid == os.getpid():  # gVisor gives our own PID.
                return None
        below = processes.descendants([pid], processes.living_children(), folder.home)
    except OSError:
        return None
    helpers = helpers_among(below) if job.sandbox or job.launcher else []
    return [
        Leftover(process.pid, _command_of(process), process.session != job.pid)
        for process in below[len(helpers) :][:_MOST_LEFTOVERS]
    ]
