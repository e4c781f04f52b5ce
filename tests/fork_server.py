"""Starts `python -m supervisord_agent` without its imports, which are most of a test's cost.

A server loads the modules once, and forks a process for each call. That process gets the call's
arguments, environment, directory, umask and descriptors, and /proc shows them. The server forks
twice, so the process becomes a child of the test, which is a subreaper. Signals and exit statuses
then work as for any child.

A fork cannot take on everything, so these calls are really executed: one behind a wrapper, one
with a `preexec_fn` or other limits, and one with a variable that Python reads as it starts.
Whatever the product starts, such as a daemon on demand, is always executed.

The stand-in for a harness must be the ancestor of its MCP servers and hooks. So it is forked too,
and then forks them itself.
"""

import ctypes
import gc
import inspect
import os
import pickle
import pkgutil
import re
import runpy
import socket
import struct
import subprocess
import sys
import time
from functools import cache
from importlib import import_module
from pathlib import Path

_PROGRAM = [sys.executable, "-m", "supervisord_agent"]
_STAND_IN = [sys.executable, "-I", "-S", str(Path(__file__).parent / "agents/stand_in.py")]
_LONGEST_REQUEST = 100_000
_READ_AT_START = re.compile("PYTHON|LD_|LANG|LC_")
_INHERITED_STATUS = re.compile(r"^(?:[UG]id|SigBlk|SigIgn|NoNewPrivs|Seccomp):.*", re.MULTILINE)
_PR_SET_MM, _PR_SET_MM_MAP = 35, 14

# These commands load a package late. Each has a server, so that the others' processes stay small.
_PACKAGES = {"daemon": "daemon", "mcp": "harnesses", "relay": "remote"}

_servers = {}


def server_pids():
    return {process.pid for process, _ in _servers.values()}


def _surroundings(environment):
    """What a fork gets from its server, where an executed program would get it from the test."""
    return (
        {name: value for name, value in environment.items() if _READ_AT_START.match(name)},
        _INHERITED_STATUS.findall(Path("/proc/thread-self/status").read_text()),
        Path("/proc/self/limits").read_text(),
        os.getpriority(os.PRIO_PROCESS, 0),
    )


@cache
def _usual_surroundings():
    return _surroundings(os.environ)


def use(monkeypatch):
    """For the rest of the test, `subprocess` and `asyncio` fork the program where they can."""
    execute = subprocess.Popen._execute_child
    signature, usual = inspect.signature(execute), _usual_surroundings()

    def fork_or_execute(process, *arguments):
        call = signature.bind(process, *arguments).arguments
        if (pid := _fork(call, usual)) is None:
            return execute(process, *arguments)
        process.pid, process._child_created = pid, True
        pipes = ("p2cread", "p2cwrite", "c2pread", "c2pwrite", "errread", "errwrite")
        return process._close_pipe_fds(*map(call.get, pipes))

    monkeypatch.setattr(subprocess.Popen, "_execute_child", fork_or_execute)


def stop_servers():
    while _servers:
        _, (process, connection) = _servers.popitem()
        connection.close()
        process.wait()


def _fork(call, usual):
    """The new process's id, or `None` if the call must be executed."""
    argv = list(map(os.fsdecode, call["args"])) if isinstance(call["args"], list | tuple) else []
    if argv[:3] == _PROGRAM:
        command = argv[3] if argv[3:] and argv[3] in _PACKAGES else "cli"
    elif argv[:4] == _STAND_IN:
        command = "mcp"
    else:
        return None
    if any(call[name] for name in ("executable", "preexec_fn", "pass_fds", "shell")):
        return None
    if any(call[name] not in (None, -1) for name in ("uid", "gid", "gids", "process_group")):
        return None
    given = os.environ if call["env"] is None else call["env"]
    environment = {os.fsdecode(name): os.fsdecode(value) for name, value in given.items()}
    umask = call["umask"] if call["umask"] >= 0 else _own_umask()
    request = pickle.dumps((argv, environment, umask, call["start_new_session"]))
    if len(request) > _LONGEST_REQUEST or _surroundings(environment) != usual:
        return None

    ends = (call["p2cread"], call["c2pwrite"], call["errwrite"])
    streams = [number if end == -1 else end for number, end in enumerate(ends)]
    directory = os.open(call["cwd"] or ".", os.O_DIRECTORY)
    answers, answer = os.pipe()
    with open(answers) as reply:
        try:
            socket.send_fds(_server(command, environment), [request], [*streams, directory, answer])
        finally:
            os.close(directory)
            os.close(answer)
        pid = reply.read()
    assert pid, f"the fork server for {command} failed"
    return int(pid) or None


def _own_umask():
    return int(re.search(r"Umask:\s*(\d+)", Path("/proc/self/status").read_text())[1], 8)


def _server(command, environment):
    if command not in _servers:
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            argv = [sys.executable, "-P", __file__, command]
            process = subprocess.Popen(argv, stdin=theirs, env=environment, cwd="/")
        _servers[command] = process, ours
    return _servers[command][1]


def _serve(command):
    """Returns only in a forked process, which is then ready to run the program."""
    gc.disable()
    tests = socket.socket(fileno=os.dup(0))
    can_fork = _show_in_proc([sys.executable, "fork server"], os.environ)
    _load(command)
    gc.freeze()
    while True:
        request, descriptors, _, _ = socket.recv_fds(tests, _LONGEST_REQUEST, 5)
        if not request:
            os._exit(0)
        *streams, directory, answer = descriptors
        if not can_fork:
            os.write(answer, b"0")
        elif _fork_an_orphan():
            tests.close()
            _take_on(*pickle.loads(request), streams, directory)
            os.write(answer, b"%d" % os.getpid())
            os.closerange(3, max(descriptors) + 1)
            return
        for descriptor in descriptors:
            os.close(descriptor)


def _load(command):
    from supervisord_agent.cli.program import sva

    for name in sva.list_commands(None):
        sva.get_command(None, name)
    if command in _PACKAGES:
        import_module("uvloop")
        package = import_module(f"supervisord_agent.{_PACKAGES[command]}")
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            import_module(module.name)


def _fork_an_orphan():
    """True in the new process, once the test has adopted it."""
    reader, writer = os.pipe()
    middle = os.fork()
    if middle:
        os.waitpid(middle, 0)
    elif os.fork():
        os._exit(0)
    os.close(writer)
    os.read(reader, 1)  # The server closes its end when the process between them has gone.
    os.close(reader)
    return not middle


def _take_on(argv, environment, umask, has_own_session, streams, directory):
    if has_own_session:
        os.setsid()
    os.fchdir(directory)
    os.umask(umask)
    os.environ.clear()
    os.environ.update(environment)
    time.tzset()
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
    _start_afresh(argv)


def _start_afresh(argv):
    _show_in_proc(argv, os.environ)
    sys.orig_argv, sys.argv = argv, argv[2:]
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        old = getattr(sys, name)
        new = os.fdopen(
            number, old.mode, encoding=old.encoding, errors=old.errors, newline="\n", closefd=False
        )
        new.buffer.raw.name = old.name
        new.reconfigure(line_buffering=name == "stderr" or new.isatty())
        setattr(sys, name, new)
        setattr(sys, f"__{name}__", new)


def _show_in_proc(argv, environment):
    """Point /proc/self/cmdline and environ at these. False on a kernel that cannot."""
    words = b"".join(os.fsencode(word) + b"\0" for word in argv)
    block = words + b"".join(os.fsencode(f"{k}={v}\0") for k, v in environment.items())
    libc = ctypes.CDLL(None)
    libc.malloc.restype = libc.sbrk.restype = ctypes.c_void_p
    start = libc.malloc(len(block) + 1)
    ctypes.memmove(start, block, len(block))
    # The call sets all of the memory map at once. proc(5) numbers the fields from 1.
    stat = dict(enumerate(Path("/proc/self/stat").read_text().rpartition(")")[2].split(), 3))
    code_data_and_heap = [int(stat[number]) for number in (26, 27, 45, 46, 47)]
    stack, middle, end = int(stat[28]), start + len(words), start + len(block)
    addresses = (*code_data_and_heap, libc.sbrk(0), stack, start, middle, middle, end)
    layout = struct.pack("11QPIi", *addresses, 0, 0, -1)
    return libc.prctl(_PR_SET_MM, _PR_SET_MM_MAP, layout, len(layout), 0) == 0


def _run_the_program():
    runpy.run_module("supervisord_agent", run_name="__main__", alter_sys=True)


def _run_behind_a_wrapper(argv):
    """As a `preexec_fn`, it does what `sh -c '"$@"; exit'` would, and never returns."""
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))
    if child := os.fork():
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        os._exit(code if code >= 0 else 128 - code)
    _start_afresh(argv)
    # These two end the interpreter as it ends after a program, with its threads and exit code.
    failed = ctypes.pythonapi.PyRun_SimpleString(b"_run_the_program()")
    ctypes.pythonapi.Py_Exit(1 if failed else 0)


if __name__ == "__main__":
    _serve(sys.argv[1])
    if sys.orig_argv[:3] == _PROGRAM:
        _run_the_program()
    else:
        runpy.run_path(_STAND_IN[-1], {"run_behind_a_wrapper": _run_behind_a_wrapper})
