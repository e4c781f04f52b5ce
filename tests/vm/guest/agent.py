"""Root's shell for the host: one JSON line in, one out. The first says that the boot is over."""

import json
import subprocess
import tempfile
import tty


def run(script):
    with tempfile.TemporaryFile() as output:  # Not a pipe, which a daemon could hold open.
        code = subprocess.call(["bash", "-ec", script], stdout=output, stderr=output)
        output.seek(0)
        return code, output.read().decode(errors="replace")


with open("/dev/ttyS1", "rb") as orders, open("/dev/ttyS1", "w") as answers:
    tty.setraw(orders)
    print(json.dumps([0, ""]), file=answers, flush=True)
    for order in orders:
        print(json.dumps(run(json.loads(order))), file=answers, flush=True)
