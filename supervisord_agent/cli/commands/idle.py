"""`sva idle`: whether the box can be paused, and pausing it safely. It never starts a daemon."""

import os
import subprocess
import time
from collections.abc import Sequence
from contextlib import ExitStack

import click

from supervisord_agent.idle.boxes import Box, ask_all, open_boxes
from supervisord_agent_client import Idle, Invalid
from supervisord_agent_client._remote.tunnel import Question
from supervisord_agent_client.hosts import choose_route

from ..display import phrases
from ..display.printing import given, print_result, tell
from ..options import DURATION, check_exec, json_option, repeated_option

BUSY = 1
PAUSE_FAILED = 3

# No event says that a person has left or, without a daemon, that a job has ended.
_RECHECK_INTERVAL = 1.0


@click.command()
@click.option(
    "--home",
    "homes",
    metavar="DIR",
    multiple=True,
    help="A folder to check. Can be repeated. [default: $SVA_HOME]",
)
@click.option(
    "--host",
    "hosts",
    metavar="HOST",
    multiple=True,
    help="Check this ssh host instead. Can be repeated. [default: $SVA_HOST]",
)
@repeated_option("--via", "vias", "Check the box that this reaches instead.", metavar="CMD")
@click.option("--strict", is_flag=True, help="Count services and leftover processes too.")
@click.option(
    "--users",
    is_flag=True,
    help="Count people too: input on your other terminals in the last minute (or --for, if "
    "longer), and open connections to a service's ports.",
)
@click.option("--for", "quiet", type=DURATION, default="0", help="Require this much quiet.")
@click.option("--until-idle", is_flag=True, help="Wait until it is idle.")
@click.option("--exec", "pause", metavar="CMD", help="If idle, run this while no job can start.")
@click.option("--hold", "held", type=DURATION, help="If idle, keep new jobs queued this long.")
@click.option("--release", is_flag=True, help="End a --hold, and do nothing else.")
@json_option
def idle(
    homes: tuple[str, ...],
    hosts: tuple[str, ...],
    vias: tuple[str, ...],
    strict: bool,
    users: bool,
    quiet: float,
    until_idle: bool,
    pause: str | None,
    held: float | None,
    release: bool,
) -> int:
    """Say whether the box can be paused. Needs no daemon.

    It is busy while a task runs, a queued one could start, or a recent result is unread. Exits 0
    only when certainly idle, 1 when busy, 3 when the command of --exec fails, and 125 when it
    cannot tell, which includes a home that does not exist.
    """
    if release and (pause or held or until_idle):
        raise Invalid("--release stands alone. Leave out --exec, --hold and --until-idle.")
    if not (hosts or vias or os.environ.get("SVA_VIA")):
        hosts = tuple(os.environ.get("SVA_HOST", "").split())
    named = [*hosts, *(choose_route(None, via) for via in vias)] or [choose_route(None, None)]
    routes = [route for route in named if route is not None]
    if pause is not None:
        if routes:
            raise Invalid("--exec works on this machine only. For another, use --hold.")
        check_exec(pause)
    boxes = click.get_current_context().with_resource(open_boxes(routes, homes or [None]))
    if release:
        for box in boxes:
            box.release()
        print_result({"released": True})
        return 0
    # A host waits on a thread that would outlive this command, so ask it to wait only briefly.
    longest_wait = _RECHECK_INTERVAL if routes else None
    wait = longest_wait if until_idle else 0
    while True:
        recheck_at = time.monotonic() + _RECHECK_INTERVAL
        answer = ask_all(boxes, Question(strict, quiet, users, wait=wait))
        # Block starts only once the answer is idle, so that checking a busy box delays no job.
        if answer.idle and (pause or held or (until_idle and len(boxes) > 1)):
            with ExitStack() as locks:
                for box in boxes:
                    locks.enter_context(box.no_starts())
                answer = ask_all(boxes, Question(strict, quiet, users, hold=held))
                if answer.idle and pause:
                    _report(answer)
                    return _pause(pause, boxes, bool(held))
        if answer.idle or not until_idle:
            _report(answer)
            return 0 if answer.idle else BUSY
        time.sleep(max(0, recheck_at - time.monotonic()))


def _pause(command: str, boxes: Sequence[Box], held: bool) -> int:
    from supervisord_agent.files.hold import note_pause
    from supervisord_agent.idle.local_box import LocalBox
    from supervisord_agent.system.linux import die_with_parent

    # Killing this process lets jobs start again, so the pause command must die with it.
    ran = subprocess.run(
        ["bash", "-c", command], stdout=2 if given.json else None, preexec_fn=die_with_parent
    )
    if ran.returncode == 0:
        for box in boxes:
            assert isinstance(box, LocalBox)
            note_pause(str(box.home))
        return 0
    tell(f"the pause command failed, with code {ran.returncode}. Jobs can start again.")
    if held:
        for box in boxes:
            box.release()
    return PAUSE_FAILED


def _report(answer: Idle) -> None:
    counts = {
        "queued": answer.queued,
        "unread": answer.unread,
        "as services": answer.services,
        "with leftovers": answer.leftovers,
    }
    line = f"{'idle' if answer.idle else 'busy'}: {answer.running} running"
    line += "".join(f", {count} {what}" for what, count in counts.items() if count)
    if answer.next_due:
        line += f"; next due {phrases.utc(answer.next_due)}"
    if answer.held_until:
        line += f"; new jobs wait until {phrases.utc(answer.held_until)}"
    print_result(answer, line, *(f"  {reason}" for reason in answer.reasons))
