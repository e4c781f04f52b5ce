"""A row is a function of a `Bench` that yields figures. Its docstring is printed as its method."""

from . import (
    backlog,
    calls,
    fetching,
    footprint,
    history,
    large_session,
    listing,
    output,
    profile,
    release,
    tools,
    waking,
)

# Those that leave the disk or the kernel busy come last.
ROWS = {
    "latency": calls.latency,
    "throughput": calls.throughput,
    "release": release.release,
    "profile": profile.parts,
    "wake-up": waking.waiter,
    "subscribers": waking.subscribers,
    "cli": calls.cli,
    "start-up": calls.start_up,
    "list": listing.table,
    "mcp": calls.mcp,
    "mcp-peer": tools.peer,
    "session": tools.session,
    "large-session": large_session.growth,
    "first-call": tools.first_call,
    "idle": footprint.idle,
    "output": output.gigabyte,
    "tail": output.tail,
    "search": fetching.search,
    "download": fetching.download,
    "flood": output.flood,
    "backlog": backlog.backlog,
    "unread": backlog.unread,
    "crowd": footprint.crowd,
    "history": history.history,
}
