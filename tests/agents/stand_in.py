"""A process to play the harness. Each line of its input names a child to run, and it reports each.

It starts children through `sh`, and with a bare environment if told to, as real harnesses do.
"""

import json
import subprocess
import sys

for line in sys.stdin:
    order = json.loads(line)
    child = subprocess.Popen(
        ["/bin/sh", "-c", '"$@"; exit', "sh", *order["argv"]],
        env=order["env"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )
    child.stdin.write(order["input"])
    child.stdin.flush()
    # A server stops at the end of its input, so its reply comes first.
    reply = child.stdout.readline() if "mcp" in order["argv"] else ""
    stdout, stderr = child.communicate()
    print(json.dumps([child.returncode, reply + stdout, stderr]), flush=True)
