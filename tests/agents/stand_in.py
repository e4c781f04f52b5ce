"""A process to play the harness. Each line of its input names a child to run, and it reports each.

It starts children through `sh`, and with a bare environment if told to, as real harnesses do.
"""

import json
import subprocess
import sys
from functools import partial

# tests/fork_server.py gives this, if it forked us with the program's modules loaded.
run_behind_a_wrapper = globals().get("run_behind_a_wrapper")

for line in sys.stdin:
    order = json.loads(line)
    can_fork = run_behind_a_wrapper and order["env"] is None
    child = subprocess.Popen(
        ["/bin/sh", "-c", '"$@"; exit', "sh", *order["argv"]],
        env=order["env"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=partial(run_behind_a_wrapper, order["argv"]) if can_fork else None,
        restore_signals=not can_fork,
    )
    child.stdin.write(order["input"])
    child.stdin.flush()
    # A server stops at the end of its input, so its reply comes first.
    reply = child.stdout.readline() if "mcp" in order["argv"] else ""
    stdout, stderr = child.communicate()
    print(json.dumps([child.returncode, reply + stdout, stderr]), flush=True)
