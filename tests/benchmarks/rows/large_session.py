"""How the cost of a call grows with its session."""

from functools import partial
from statistics import median

from ..meters import each, time_in_turns
from ..report import at_most, ratio
from .tools import serve_mcp


def growth(bench):
    """Calls to two sessions in turn. One has 1,000 variables and as many functions, and the other
    has ten times that. Medians."""
    sva, servers = bench.sva(), {}
    few = bench.scale(1000, quick=60)
    for size in few, 10 * few:
        lines = (f"v{n}='value {n}'; f{n}() {{ echo {n}; }}\n" for n in range(size))
        (file := bench.folder / f"{size}.bash").write_text("".join(lines))
        servers[size] = serve_mcp(bench, sva, "--session", f"--owner={size}")
        servers[size].run(f"source {file}; echo hello")
        servers[size].run(f"f{size - 1} && echo hello")
    for command in "echo hello", "v1=$RANDOM; f1; echo hello":
        calls = {size: partial(server.run, command) for size, server in servers.items()}
        times = each(median, time_in_turns(calls, bench.scale(3, quick=1)))
        measure = f"`{command}` with 10,000 variables and functions, to 1,000"
        yield ratio(measure, times[10 * few], times[few], at_most(10))
