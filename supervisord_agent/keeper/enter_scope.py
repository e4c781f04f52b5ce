"""The last step before a job with limits runs: check that they hold, then become its shell.

systemd accepts limits that it cannot enforce, so only the cgroup's own files prove them. `scope.py`
runs this script with a descriptor. Its file holds the order, and this script appends its report.
"""

import _signal
import marshal
import os
import sys


def _read(path: str) -> str:
    with open(path) as file:
        return file.read()


def _verified_cgroup(name: str, files: list[str]) -> str:
    own = _read("/proc/self/cgroup").partition("0::")[2].strip()
    if not own.endswith(f"/{name}.scope"):
        raise OSError("systemd did not move it into its scope")
    cgroup = f"/sys/fs/cgroup{own}"
    for file in files:
        if not os.path.exists(f"{cgroup}/{file}") or _read(f"{cgroup}/{file}").startswith("max"):
            raise OSError(f"systemd did not set {file} in its scope")
    if "memory.max" in files:
        has_swap = os.path.exists("/proc/swaps") and _read("/proc/swaps").count("\n") > 1
        if has_swap and _read(f"{cgroup}/memory.swap.max") != "0\n":
            raise OSError("systemd did not keep its scope from swapping")
        # Kill the whole job, not one of its commands. Older systemd has no OOMPolicy for scopes.
        with open(f"{cgroup}/memory.oom.group", "w") as whole_group:
            whole_group.write("1")
    return cgroup


def main() -> None:
    exchange = int(sys.argv[1])
    os.set_inheritable(exchange, False)
    order = os.pread(exchange, os.fstat(exchange).st_size, 0)
    name, files, argv, environment = marshal.loads(order)
    for number in (_signal.SIGPIPE, _signal.SIGXFSZ):  # Python ignores these.
        _signal.signal(number, _signal.SIG_DFL)
    try:
        os.pwrite(exchange, os.fsencode(os.path.dirname(_verified_cgroup(name, files))), len(order))
        os.execve(argv[0], argv, environment)
    except OSError as error:
        os.ftruncate(exchange, len(order))
        os.pwrite(exchange, os.fsencode(f"{error}. `sva doctor` checks the limits."), len(order))
        sys.exit(1)


if __name__ == "__main__":
    main()
