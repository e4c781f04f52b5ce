"""`sva idle`: whether the box can be paused, and pausing it safely. It never starts a daemon."""

import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

import click
import msgspec

from supervisord_agent_client import Client, Idle, Invalid, StorageError, Unavailable
from supervisord_agent_client.home import Home
from supervisord_agent_client.text import one_line

from .. import hold
from ..idle import from_files, judge
from ..keeper.linux import die_with_parent
from .common import Duration, json_option, print_json, tell

BUSY = 1
PAUSE_FAILED = 3

_DAEMON_PATIENCE = 2.0
_LOCK_PATIENCE = 10.0
# Without a daemon, nothing says when a job ends.
_RECHECK = 1.0


class _Question(NamedTuple):
    strict: bool
    quiet: float

    def flags(self) -> list[str]:
        return [f"--for={self.quiet:f}", *["--strict"] * self.strict]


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
    envvar="SVA_HOST",
    help="Check this ssh host instead. Can be repeated. [default: $SVA_HOST]",
)
@click.option("--strict", is_flag=True, help="Count services and leftover processes too.")
@click.option("--for", "quiet", type=Duration(), default="0", help="Require this much quiet.")
@click.option("--until-idle", is_flag=True, help="Wait until it is idle.")
@click.option("--exec", "pause", metavar="CMD", help="If idle, run this while no job can start.")
@click.option("--hold", "held", type=Duration(), help="If idle, keep new jobs queued this long.")
@click.option("--release", is_flag=True, help="End a --hold, and do nothing else.")
@json_option
def idle(
    homes: tuple[str, ...],
    hosts: tuple[str, ...],
    strict: bool,
    quiet: float,
    until_idle: bool,
    pause: str | None,
    held: float | None,
    release: bool,
    as_json: bool,
) -> int:
    """Say whether the box can be paused. Needs no daemon.

    It is busy while a task runs, a queued one could start, or a recent result is unread. Exits 0
    only when certainly idle, 1 when busy, 3 when the command of --exec fails, and 125 when it
    cannot tell, which includes a home that does not exist.
    """
    if release and (pause or held or until_idle):
        raise Invalid("--release stands alone. Leave out --exec, --hold and --until-idle.")
    if pause is not None and (hosts or not pause.strip()):
        raise Invalid("--exec takes a command, and works on this machine only. Else use --hold.")
    boxes = _boxes(homes, hosts)
    if release:
        for box in boxes:
            box.release()
        if as_json:
            print_json({"released": True})
        return 0
    question = _Question(strict, quiet)
    while True:
        answer = _total([box.ask(question, wait=until_idle) for box in boxes])
        # Only now, or each check of a busy box would delay its starts.
        if answer.idle and (pause or held or (until_idle and len(boxes) > 1)):
            with _no_starts(boxes):
                answer = _confirm(boxes, question, held)
                if answer.idle and pause:
                    _report(answer, as_json)
                    return _pause(pause, boxes, bool(held), as_json)
        if answer.idle or not until_idle:
            _report(answer, as_json)
            return 0 if answer.idle else BUSY


class _Here:
    def __init__(self, home: Home) -> None:
        self.home = home

    def _client(self) -> Client:
        return Client(home=self.home.path, host=False, autostart=False, patience=_DAEMON_PATIENCE)

    def ask(self, question: _Question, wait: bool = False) -> Idle:
        while True:
            with suppress(Unavailable):
                if self.home.daemon_listens():
                    with self._client() as client:
                        limit = None if wait else 0
                        return client.idle(question.strict, quiet=question.quiet, wait=limit)
            answer = judge(from_files(self.home), *question)
            if answer.idle or not wait:
                return answer
            time.sleep(_RECHECK)

    def hold(self, question: _Question, seconds: float) -> Idle:
        if not (answer := self.ask(question)).idle:
            return answer
        return msgspec.structs.replace(answer, held_until=hold.begin(str(self.home), seconds))

    def release(self) -> None:
        self.home.database.stat()
        hold.release(str(self.home))
        if self.home.daemon_listens():
            with self._client() as client:
                client.release()


class _Far:
    """The same command, run there."""

    def __init__(self, host: str, homes: tuple[str, ...]) -> None:
        self._host = host
        self._command = ["idle", "--json", *(f"--home={home}" for home in homes)]

    def _run(self, *flags: str) -> bytes:
        from supervisord_agent_client._remote import run_sva

        ran = run_sva(self._host, [*self._command, *flags])
        if ran.returncode not in (0, BUSY):
            cause = ran.stderr.decode(errors="replace").strip()
            with suppress(msgspec.DecodeError, KeyError, TypeError):
                cause = msgspec.json.decode(ran.stdout)["error"]["message"]
            raise StorageError(f"On {self._host}: {cause}")
        return ran.stdout

    def _answer(self, *flags: str) -> Idle:
        answer = msgspec.json.decode(self._run(*flags), type=Idle)
        reasons = [f"{reason} on {self._host}" for reason in answer.reasons]
        return msgspec.structs.replace(answer, reasons=reasons)

    def ask(self, question: _Question, wait: bool = False) -> Idle:
        return self._answer(*question.flags(), *["--until-idle"] * wait)

    def hold(self, question: _Question, seconds: float) -> Idle:
        return self._answer(*question.flags(), f"--hold={seconds:f}")

    def release(self) -> None:
        self._run("--release")


_Box = _Here | _Far


def _boxes(homes: tuple[str, ...], hosts: tuple[str, ...]) -> list[_Box]:
    if hosts:
        return [_Far(host, homes) for host in dict.fromkeys(hosts)]
    distinct = {home.path: home for home in map(Home, homes or [None])}
    # Sorted, so that two commands take the homes' locks in one order.
    return [_Here(distinct[path]) for path in sorted(distinct)]


@contextmanager
def _no_starts(boxes: list[_Box]) -> Iterator[None]:
    def give_up(number: int, frame: object) -> None:
        raise Unavailable(
            "Another `sva idle --exec`, or a stopped daemon, has the hold. Try again."
        )

    with ExitStack() as locks:
        signal.signal(signal.SIGALRM, give_up)
        signal.setitimer(signal.ITIMER_REAL, _LOCK_PATIENCE)
        for box in boxes:
            if isinstance(box, _Here):
                locks.enter_context(hold.locked(str(box.home)))
        signal.setitimer(signal.ITIMER_REAL, 0)
        yield


def _confirm(boxes: list[_Box], question: _Question, held: float | None) -> Idle:
    """Hold all of them or none."""
    if not held:
        return _total([box.ask(question) for box in boxes])
    answers: list[Idle] = []
    try:
        for box in boxes:
            answers.append(box.hold(question, held))
    finally:
        if len(answers) < len(boxes) or not all(answer.idle for answer in answers):
            for box, answer in zip(boxes, answers, strict=False):
                if answer.idle:
                    box.release()
    return _total(answers)


def _pause(command: str, boxes: list[_Box], held: bool, as_json: bool) -> int:
    # If we are killed the hold ends, so the pause must not happen after all.
    ran = subprocess.run(
        ["bash", "-c", command], stdout=2 if as_json else None, preexec_fn=die_with_parent
    )
    if ran.returncode == 0:
        for box in boxes:
            assert isinstance(box, _Here)
            hold.note_pause(str(box.home))
        return 0
    tell(f"the pause command failed, with code {ran.returncode}. Jobs can start again.")
    for box in boxes if held else ():
        box.release()
    return PAUSE_FAILED


def _total(answers: list[Idle]) -> Idle:
    idle = all(answer.idle for answer in answers)
    holds = [answer.held_until for answer in answers if answer.held_until]
    counts = ("running", "queued", "unread", "services", "leftovers")
    return Idle(
        idle=idle,
        reasons=[reason for answer in answers for reason in answer.reasons],
        next_due=min(filter(None, (answer.next_due for answer in answers)), default=None),
        held_until=min(holds) if len(holds) == len(answers) else None,
        **{count: sum(getattr(answer, count) for answer in answers) for count in counts},
    )


def _report(answer: Idle, as_json: bool) -> None:
    if as_json:
        print_json(answer)
        return
    counts = {"queued": answer.queued, "unread": answer.unread, "as services": answer.services}
    counts["with leftovers"] = answer.leftovers
    line = f"{'idle' if answer.idle else 'busy'}: {answer.running} running"
    line += "".join(f", {count} {what}" for what, count in counts.items() if count)
    if not answer.idle and not answer.running:
        line += f" ({'; '.join(answer.reasons)})"
    if answer.next_due:
        line += f"; next due {answer.next_due[:19]}Z"
    if answer.held_until:
        line += f"; new jobs wait until {answer.held_until[:19]}Z"
    click.echo(one_line(line))
