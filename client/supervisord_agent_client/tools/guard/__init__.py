"""Advice against commands that waste an agent's time: waiting by `sleep`, and never ending.

This is not a sandbox. A command that slips through only becomes a background job, but a false
refusal leaves the model stuck. So the guard allows a command when in doubt.
"""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from getopt import GetoptError
from typing import NamedTuple

from . import _programs
from ._bash import Budget, Unreadable, awaited_commands

_LONGEST_SLEEP = 2
_LONGEST_WAIT = 10
_CPU_SECONDS = 0.05
_MOST_WORDS = 200
_MOST_NESTED_SHELLS = 8
_SUSPECTS = re.compile("|".join(["sleep", *_programs.ENDLESS]))


class _Run(NamedTuple):
    """A program that the script waits for, and the seconds that a `timeout` allows it."""

    name: str
    arguments: list[str]
    in_loop: bool
    limit: float


def refusal(
    command: str, *, may_run_forever: bool = False, wait: float = 0, timeout: float | None = None
) -> str | None:
    """Why `command` should not run and what to do instead, or `None` to allow it.

    `may_run_forever` is for a service or a job on a terminal. A command that ends inside a short
    `wait`, by itself or by its `timeout`, is allowed.
    """
    wait = min(wait, _LONGEST_WAIT)
    if not _SUSPECTS.search(command) or (timeout or math.inf) < wait:
        return None
    runs = list(_runs(command, Budget(_CPU_SECONDS)))
    sleeps_fit = sum(map(_sleep_seconds, runs)) < wait
    for position, run in enumerate(runs):
        if may_run_forever and position > 0:
            break  # After other work, a sleep is what keeps such a job open.
        reason = None if sleeps_fit else _refuse_long_sleep(run)
        if reason := reason or (None if may_run_forever else _refuse_endless(run)):
            return f"Refused, and nothing was run: {reason}"
    return None


def _runs(
    script: str, budget: Budget, in_loop: bool = False, limit: float = math.inf, depth: int = 0
) -> Iterator[_Run]:
    with suppress(Unreadable):
        for command in awaited_commands(script, budget):
            if budget.spent or len(command.words) > _MOST_WORDS:
                continue
            with suppress(GetoptError):
                words, own_limit = _programs.unwrap(command.words)
                path, *arguments = words or [""]
                name = _programs.name_of(path)
                run = _Run(name, arguments, in_loop or command.in_loop, min(limit, own_limit))
                inner = _programs.script_in(name, arguments)
                if inner and depth < _MOST_NESTED_SHELLS:
                    yield from _runs(inner, budget, run.in_loop, run.limit, depth + 1)
                else:
                    yield run


def _sleep_seconds(run: _Run) -> float:
    return min(run.limit, sum(map(_programs.seconds, run.arguments))) if run.name == "sleep" else 0


def _refuse_long_sleep(run: _Run) -> str | None:
    if run.in_loop or not _LONGEST_SLEEP < _sleep_seconds(run) < math.inf:
        return None
    return (
        f"`sleep` would wait {_sleep_seconds(run):g} s, whether or not anything happens. "
        "To wait for a job, call job_wait: it returns as soon as the job ends or, with `until`, "
        "prints a pattern (job_list shows your jobs). To wait for anything else, test for it in "
        "a loop, like `until curl -sf localhost:3000; do sleep 2; done`. "
        "Otherwise, run the command again without the sleep."
    )


def _refuse_endless(run: _Run) -> str | None:
    if _sleep_seconds(run) == math.inf:
        return (
            "this `sleep` never ends. To wait for a job, call job_wait. "
            "To keep something running, call shell with service=true."
        )
    with suppress(GetoptError):
        if run.limit == math.inf and _programs.never_ends(run.name, run.arguments):
            return (
                f"this `{run.name}` never ends by itself. "
                f"For one look, {_programs.ENDLESS[run.name].instead}. "
                f"To watch for a while, put `timeout 5` before `{run.name}`. "
                "To follow a job, call job_output, or job_wait with `until`. "
                "To keep it running, call shell with service=true, or pty=true for a terminal."
            )
    return None
