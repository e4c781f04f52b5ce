"""A row is a function of a `Bench` that yields figures. Its docstring is printed as its method."""

from . import calls, footprint, history, output, waking

# Those that leave the disk or the kernel busy come last.
ROWS = {
    "latency": calls.latency,
    "throughput": calls.throughput,
    "wake-up": waking.waiter,
    "subscribers": waking.subscribers,
    "cli": calls.cli,
    "mcp": calls.mcp,
    "idle": footprint.idle,
    "output": output.gigabyte,
    "tail": output.tail,
    "flood": output.flood,
    "crowd": footprint.crowd,
    "history": history.history,
}
