"""The exit codes of `sva`, and how a command that waits for a job ends."""

from supervisord_agent_client import Client, Job, SvaError, Unavailable

from .display.printing import given, hint, print_json, report, tell

NEVER_STARTED = 66
STILL_GOING = 75
TIMED_OUT = 124
SVA_FAILED = 125
CANCELLED = INTERRUPTED = 130

_ACK_BATCH = 1000

EXIT_CODES = (
    "Exits with the job's code, or: 124 timed out, 130 cancelled, 75 still going, 66 the key "
    "never started, 125 lost, skipped, output is missing, or an error of sva's own."
)


def interrupted(job: Job | None, key: str | None = None) -> int:
    """Report a Ctrl-C. Do not call the daemon: a hung daemon may be why the user pressed it."""
    if job is not None:
        again = hint("attach" if job.stdin else "wait", job.id)
        advice = f"{again} goes back to it, and {hint('cancel', job.id)} stops it."
    elif key is not None:
        advice = f"{hint('pickup', '--seal', key)} tells whether it started."
    else:
        advice = "Run this again to go on waiting."
    if given.json and job is not None:
        print_json(job)
    else:
        report(Unavailable(f"Stopped watching; the job is not affected. {advice}", key=key))
    return STILL_GOING


def collect(client: Client, job: Job, output_is_missing: bool) -> int:
    """Acknowledge a result that has been printed, and return the exit code for `sva`."""
    acknowledge(client, [job])
    return exit_code(job, output_is_missing)


def acknowledge(client: Client, jobs: list[Job]) -> None:
    own = [job.id for job in jobs if job.done and job.owner == client.owner]
    try:
        for start in range(0, len(own), _ACK_BATCH):
            client.ack(own[start : start + _ACK_BATCH])
    except SvaError as error:  # A failed ack must not hide the job's exit code.
        tell(f"the result stays in the inbox. {error}")


def exit_code(job: Job, output_is_missing: bool) -> int:
    if not job.done:
        return STILL_GOING
    if job.ok and output_is_missing:
        return SVA_FAILED
    by_state = {"timed_out": TIMED_OUT, "cancelled": CANCELLED}
    return by_state.get(job.state, SVA_FAILED if job.exit_code is None else job.exit_code)
