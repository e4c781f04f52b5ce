"""Files and calls through a box's exec: `python -m tests.benchmarks.transfers`.

It compares 100 MiB each way with `cat` over the same exec, counts the round trips of 2 MiB by
delaying the link, and counts the commands that a function has to run. Times are medians.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from queue import SimpleQueue
from statistics import median

import psutil

from supervisord_agent.system.linux import become_subreaper
from tests.client.ssh.sshd import SSHD, Far
from tests.client.via.conftest import Container
from tests.harness import Box

MIB = 1 << 20
ROUND_TRIP = 1.0


def seconds(work, *arguments):
    began = time.monotonic()
    work(*arguments)
    return time.monotonic() - began


def compare_with_cat(name, sva, argv, folder):
    source, copy = folder / "source", folder / "copy"
    with source.open("wb") as file:
        file.writelines(os.urandom(MIB) for _ in range(100))

    def shell(script):
        """`argv` may join its words or not, so the script is a file."""
        (folder / "script").write_text(script)
        return [*argv, "sh", folder / "script"]

    def put():
        with source.open("rb") as file:
            sva.write_file(copy, file)

    def fetch():
        with copy.open("wb") as file:
            file.writelines(sva.stream_file(source))

    def piped(script):
        subprocess.run(["sh", "-c", script, "-", *shell_command], check=True)

    sva.daemon_listens()
    for what, ours, there, here in (
        ("write", put, f"cat > {copy}", f'cat {source} | "$@"'),
        ("write, and cat syncs too", put, f"cat > {copy}; sync {copy}", f'cat {source} | "$@"'),
        ("read", fetch, f"cat {source}", f'"$@" | cat > {copy}'),
    ):
        shell_command, times = shell(there), ([], [])
        for _ in range(5):
            for kept, work in zip(times, ((ours,), (piped, here)), strict=True):
                copy.unlink(missing_ok=True)
                kept.append(seconds(*work))
                assert copy.stat().st_size == 100 * MIB
        mine, cat = map(median, times)
        print(f"| 100 MiB, {name}: {what} | {mine:.2f} s, {mine / cat:.1f}x of cat |", flush=True)


def count_round_trips(name, container, direct, delayed):
    data = os.urandom(2 * MIB)
    clients = [container.client(via) for via in (direct, delayed)]
    for what, call in {
        "write": lambda sva: sva.write_file("small", data),
        "read": lambda sva: sva.read_file("small"),
    }.items():
        for sva in clients:
            sva.daemon_listens()
        fast = seconds(call, clients[0])
        container.commands.clear()
        trips = (seconds(call, clients[1]) - fast) / ROUND_TRIP
        commands = f", {len(container.commands)} commands" if container.commands else ""
        print(f"| 2 MiB, {name}: {what} | {trips:.1f} round trips{commands} |", flush=True)


def count_commands(container):
    container.client().status()
    for what, times in ("a new client's `run`, with its close", 1), ("each of 20 `run`s", 20):
        container.commands.clear()
        with container.client(container.function) as sva:
            assert all(sva.run("true").ok for _ in range(times))
        print(f"| function: {what} | {len(container.commands) / times:.1f} commands |")


def delay(argv):
    """Run it, with half a round trip added to each direction."""

    def carry(source, sink):
        def deliver():
            while (item := queue.get())[1]:
                time.sleep(max(0, item[0] - time.monotonic()))
                sink.write(item[1])
                sink.flush()
            sink.close()

        queue = SimpleQueue()
        threading.Thread(target=deliver).start()
        while data := source.read1(MIB):
            queue.put((time.monotonic() + ROUND_TRIP / 2, data))
        queue.put((0, b""))

    child = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    threading.Thread(target=carry, args=(sys.stdin.buffer, child.stdin)).start()
    carry(child.stdout, sys.stdout.buffer)


def measure(box):
    def slow_function(command):
        time.sleep(ROUND_TRIP / 2)
        output = container.function(command)
        time.sleep(ROUND_TRIP / 2)
        return output

    container = Container(box)
    try:
        print("| what | result |\n| --- | --- |")
        compare_with_cat("a local exec", container.client(), container.argv, box.work)
        print(f"| the far end's memory after that | {rss(container.far_ends()[0])} MiB |")
        print(f"| the client's memory after that | {rss(psutil.Process())} MiB |")
        if SSHD:
            far = Far(box)
            ssh = [shutil.which("ssh"), "-F", far.ssh_config, far.host]
            compare_with_cat("ssh", container.client(ssh), ssh, box.work)
        delayed = [sys.executable, "-m", __spec__.name, *container.argv]
        count_round_trips("argv", container, container.argv, delayed)
        count_round_trips("function", container, container.function, slow_function)
        count_commands(container)
    finally:
        container.cleanup.close()
        box.cleanup.close()
        container.shut_down()


def rss(process):
    return process.memory_info().rss // MIB


if __name__ == "__main__":
    if sys.argv[1:]:
        sys.exit(delay(sys.argv[1:]))
    become_subreaper()
    with tempfile.TemporaryDirectory(dir="/var/tmp") as scratch:
        measure(Box(Path(scratch)))
