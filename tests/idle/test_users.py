"""`sva idle --users`. The machine has other terminals, so each check looks for its own."""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil

from tests.harness import SVA, printed

# Takes IPv4 on an IPv6 socket if it can, as Node.js does, and keeps each connection open.
SERVER = """
import socket
if socket.has_dualstack_ipv6():
    server = socket.socket(socket.AF_INET6)
    server.bind(("::ffff:127.0.0.1", 0))
    server.listen()
else:
    server = socket.create_server(("127.0.0.1", 0))
print(server.getsockname()[1], "listening", flush=True)
kept = []
while True:
    kept.append(server.accept())
    print("accepted", len(kept), flush=True)
"""


def test_recent_input_counts_except_on_our_own_terminal_and_a_services(box, sva):
    keyboard, line = os.openpty()
    box.cleanup.callback(os.close, keyboard)
    box.cleanup.callback(os.close, line)

    def counts(path, *flags, prefix=(), **options):
        command = [*prefix, *SVA, "idle", "--json", *flags]
        reasons = json.loads(subprocess.run(command, capture_output=True, **options).stdout)
        return any(reason.startswith(f"input on {path} ") for reason in reasons["reasons"])

    path = os.ttyname(line)
    os.utime(path, (time.time() - 300,) * 2)
    os.write(line, b"Output is not input.\n")
    assert not counts(path, "--users")
    assert counts(path, "--users", "--for", "10m")
    os.write(keyboard, b"ls\n")
    os.read(line, 100)
    assert counts(path, "--users")
    assert not counts(path, "--users", prefix=["setsid", "--wait", "--ctty"], stdin=line)
    assert box.cli("idle", "--users", "--exec", "touch paused").returncode == 1
    assert not Path("paused").exists()
    assert box.cli("idle").returncode == 0

    service = sva.start("cat", service=True, name="repl", pty=True)
    assert not counts(psutil.Process(service.pid).terminal(), "--users")


def test_a_connection_to_a_service_counts_unless_another_service_made_it(box, sva):
    def reasons():
        return [each for each in box.json("idle", "--users")["reasons"] if "input on" not in each]

    db = sva.start([sys.executable, "-c", SERVER], service=True, name="db")
    port = int(printed(db, "listening").split()[0])
    sva.start(f"exec 3<> /dev/tcp/127.0.0.1/{port}; sleep 99", service=True, name="web")
    printed(db, "accepted 1")
    with socket.create_connection(("127.0.0.1", port)):
        printed(db, "accepted 2")
        assert reasons() == [f"1 connection to port {port} of service {db.id} (db)"]
        box.stop_daemon()
        assert reasons() == [f"1 connection to port {port} of service {db.id} (db)"]
    assert reasons() == []
    box.start_daemon()
