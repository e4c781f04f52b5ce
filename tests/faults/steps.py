"""Every step at which a process is killed, by phase and victim. `tripwires` names the steps."""

_WRITE_EXIT = "reap, truncate .exit, rename exit, unlink .running"

STEPS = {
    ("accept", "client"): "send start, receive start",
    ("accept", "daemon"): "receive start, write command, write .start, commit job.started, "
    "send start",
    ("start", "daemon"): "commit job.queued, write command, write .start, commit job.started",
    ("claim", "daemon"): "spawn launcher, ask for keeper, tell start",
    # The launcher spawns only in its warm-up.
    ("claim", "launcher"): "spawn, fork",
    ("claim", "keeper"): "hear start, lock .start, rename .running",
    ("spawn", "keeper"): "listen, write .exit, spawn, write .running, truncate .running, "
    "tell running, write output",
    ("spawn", "daemon"): "hear running",
    ("gap", "keeper"): "free output",
    ("exit", "keeper"): f"{_WRITE_EXIT}, tell ended",
    ("exit", "daemon"): "hear ended",
    ("exit alone", "keeper"): f"{_WRITE_EXIT}, sync exit, unlink socket",
    ("commit", "daemon"): "commit job.finished, tell recorded",
    ("commit", "keeper"): "hear recorded, unlink socket",
    ("publish", "daemon"): "send job.started, send job.finished",
    ("publish", "subscriber"): "receive job.finished, save",
    ("acknowledge", "daemon"): "send inbox, receive ack, commit ack, send ack",
    ("acknowledge", "client"): "receive inbox, save, send ack, receive ack",
    ("run", "daemon"): "send start, commit ack",
    ("run", "client"): "receive start, send ack",
    ("retry", "daemon"): "commit job.queued, write .start, commit job.started, tell start",
    ("retry", "keeper"): "rename exit, rename .running",
    ("fire", "daemon"): "write .start, commit job.started, tell start",
    ("cancel", "client"): "send cancel",
    ("cancel", "daemon"): "receive cancel, tell stop, send cancel",
    ("cancel", "keeper"): "hear stop, signal job",
    ("withdraw", "daemon"): "rename .cancelled, truncate .cancelled, commit job.finished",
    ("lose", "daemon"): "unlink .running, unlink socket, commit job.finished",
    ("restart", "daemon"): "commit job.ready, receive restart, commit job.finished, send restart",
    ("come back", "daemon"): "tell stop, commit job.queued",
    ("input", "daemon"): "receive send, tell send, hear sent",
    ("pause", "daemon"): "tell pause, commit job.paused, commit job.resumed",
    ("pause", "keeper"): "hear pause, tell paused",
    ("clean", "daemon"): "unlink output, commit clean",
}


def traps(phase, victim):
    """Before and after each step. A message has no name until it has been read."""
    return [
        f"{victim} {moment} {step}"
        for step in STEPS[phase, victim].split(", ")
        for moment in ("before", "after")
        if moment == "after" or not step.startswith(("receive", "hear"))
    ]
