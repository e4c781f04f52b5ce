"""Other job runners, each by its fastest way from a command to its exit code."""

import itertools
import json
import os
import shlex
import shutil
import socket
import struct
import subprocess
import threading
import xmlrpc.client
from http.client import HTTPConnection

import psutil

from .runners import Runner, Server, poll

SLOTS = 8


def _connect(path):
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(str(path))
    return connection


class TaskSpooler(Runner):
    name = "task-spooler"
    program = "tsp"

    def start(self):
        self._path = shutil.which(self.program)
        address = self.folder / "socket"
        own = {"TS_SOCKET": str(address), "TMPDIR": str(self.folder), "TS_MAXFINISHED": "10000"}
        self._environment = {os.fsencode(k): os.fsencode(v) for k, v in (os.environ | own).items()}
        self._tsp("-S", str(SLOTS))
        with _connect(address) as connection:  # The server detaches, so ask who it is.
            peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        self.process = psutil.Process(struct.unpack("3i", peer)[0])

    def run(self, command):
        self._tsp("-f", "bash", "-c", command)

    def close(self):
        self._tsp("-K")

    def _tsp(self, *arguments):
        argv = [self._path, *arguments]
        subprocess.run(argv, env=self._environment, stdout=subprocess.DEVNULL, check=True)


class Pueue(Server):
    """Polled, because `pueue wait` looks only every two seconds."""

    name = "pueue"
    program = "pueued"

    def start(self):
        address, self._config = self.folder / "socket", self.folder / "pueue.yml"
        settings = {
            "shared": {
                "pueue_directory": str(self.folder),
                "runtime_directory": str(self.folder),
                "unix_socket_path": str(address),
            },
            "daemon": {"shell_command": ["bash", "-c", "{{ pueue_command_string }}"]},
        }
        self._config.write_text(json.dumps(settings))  # JSON is YAML.
        self.launch([self.program, "--config", self._config], address.exists)

    def run(self, command):
        number = self._pueue("add", "--print-task-id", "--immediate", "--", command).strip()

        def finished():
            task = json.loads(self._pueue("log", "--json", number))[number]["task"]
            return task["status"].get("Done")

        assert poll(finished)["result"] == "Success"

    def _pueue(self, *arguments):
        return subprocess.check_output(["pueue", "--config", self._config, *arguments], text=True)


class _UnixTransport(xmlrpc.client.Transport):
    def __init__(self, path):
        super().__init__()
        self._http = HTTPConnection("localhost")
        self._http.sock = _connect(path)
        self._http.auto_open = False

    def make_connection(self, host):
        return self._http


class Supervisor(Server):
    """Each job is a program, which is removed afterwards because old ones slow it down."""

    name = "supervisor"
    program = "supervisord"

    SETTINGS = """
[supervisord]
nodaemon = true
silent = true
logfile = %(here)s/supervisord.log
pidfile = %(here)s/supervisord.pid
childlogdir = %(here)s
[unix_http_server]
file = %(here)s/socket
[rpcinterface:supervisor]
supervisor.rpcinterface_factory = supervisor.rpcinterface:make_main_rpcinterface
[include]
files = new/*.ini
"""
    JOB = """
[program:{name}]
command = bash -c {command}
autostart = false
autorestart = false
startsecs = 0
redirect_stderr = true
stdout_logfile_maxbytes = 0
"""

    def start(self):
        self._numbers = itertools.count()
        self._threads = threading.local()
        (self.folder / "new").mkdir()
        config = self.folder / "supervisord.conf"
        config.write_text(self.SETTINGS)
        self.launch([self.program, "-c", config], (self.folder / "supervisord.pid").exists)

    def run(self, command):
        name, rpc = f"job{next(self._numbers)}", self._rpc()
        job = self.folder / "new" / f"{name}.ini"
        job.write_text(self.JOB.format(name=name, command=shlex.quote(command).replace("%", "%%")))
        rpc.reloadConfig()
        rpc.addProcessGroup(name)
        job.rename(self.folder / job.name)
        rpc.startProcess(name, False)

        def finished():
            info = rpc.getProcessInfo(name)
            return info["statename"] in ("EXITED", "FATAL") and info

        info = poll(finished)
        assert (info["statename"], info["exitstatus"]) == ("EXITED", 0), info
        self._threads.finished = name

    def _rpc(self):
        """This thread's connection. Its previous job is removed first."""
        if not hasattr(self._threads, "rpc"):
            transport = _UnixTransport(self.folder / "socket")
            self._threads.rpc = xmlrpc.client.ServerProxy("http://localhost", transport).supervisor
        else:
            self._threads.rpc.removeProcessGroup(self._threads.finished)
        return self._threads.rpc


PEERS = (TaskSpooler, Pueue, Supervisor)
