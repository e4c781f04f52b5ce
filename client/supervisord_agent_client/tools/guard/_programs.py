"""What well-known programs do with their arguments: run another command, sleep, or never end.

Each program lists only the options that do not change that behaviour. Any other option (`--help`,
`top -n1`, `tail --pid`, `ssh -f`) raises `GetoptError`, and the guard then allows the command.
"""

import math
import re
from getopt import getopt, gnu_getopt
from typing import NamedTuple

SHELLS = ("bash", "sh", "dash", "zsh", "ksh")
_SECONDS_IN = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}

_WRAPPERS = {
    "busybox": ("", ""),
    "command": ("p", ""),
    "env": ("iu:C:", "ignore-environment unset= chdir="),
    "exec": ("cla:", ""),
    "nice": ("n:0123456789", "adjustment="),
    "nohup": ("", ""),
    "stdbuf": ("i:o:e:", "input= output= error="),
    "sudo": ("EHnu:g:", "preserve-env non-interactive user= group="),
    "time": ("pv", ""),
    "timeout": ("vk:s:", "foreground preserve-status verbose kill-after= signal="),
}


class _Endless(NamedTuple):
    """The arguments with which a program never ends, and what to run instead."""

    instead: str
    short: str = ""
    long: str = ""
    only_with: str = ""
    operands: range = range(1)


_ONE_OR_MORE = range(1, 1 << 30)
_MONITOR = _Endless("run `top -b -n1`")
ENDLESS = {
    "btop": _MONITOR,
    "dmesg": _Endless(
        "leave out the follow option",
        "wWHTkxl:",
        "follow follow-new human ctime level=",
        only_with="-w -W --follow --follow-new",
    ),
    "htop": _MONITOR._replace(short="Ctd:p:s:u:"),
    "journalctl": _Endless(
        "use `-n 100` in place of the follow option",
        "abefklqxn:o:p:t:u:S:",
        "follow no-pager system user lines= output= priority= since= unit= user-unit=",
        only_with="-f --follow",
    ),
    "ping": _Endless("add `-c 3`", "46DOnqvi:s:I:W:", operands=range(1, 2)),
    "tail": _Endless(
        "use `tail -n 100` without the follow option",
        "fFqvzc:n:s:0123456789",
        "follow retry quiet verbose bytes= lines= sleep-interval=",
        only_with="-f -F --follow",
        operands=_ONE_OR_MORE,
    ),
    "top": _MONITOR._replace(short="1bciHSd:o:p:u:U:"),
    "watch": _Endless(
        "run the watched command by itself",
        "bcdptwxn:",
        "color differences exec no-title precise interval=",
        operands=_ONE_OR_MORE,
    ),
}


def name_of(path: str) -> str:
    """`/usr/bin/watch` is the system's program, but `./watch` is the user's own."""
    return re.sub(r"^(/usr)?/s?bin/", "", path)


def seconds(interval: str) -> float:
    """An interval as `sleep` and `timeout` read it. 0 when it is unknown or wrong."""
    if interval.lower() in ("inf", "infinity"):
        return math.inf
    match = re.fullmatch(r"((?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?)([smhd]?)", interval, re.ASCII)
    return float(match[1]) * _SECONDS_IN[match[2]] if match else 0


def unwrap(words: list[str]) -> tuple[list[str], float]:
    """The command behind `sudo`, `env` and the like, and the seconds that `timeout` gives it."""
    limit = math.inf
    while words and (name := name_of(words[0])) in _WRAPPERS:
        short, long = _WRAPPERS[name]
        _, words = getopt(words[1:], short, long.split())
        if name == "timeout" and words:
            interval, *words = words
            limit = limit if interval == "0" else min(limit, seconds(interval))
        while words and re.match(r"\w+=", words[0]):
            words = words[1:]
    return words, limit


def script_in(name: str, arguments: list[str]) -> str | None:
    """The script that this command hands to a shell."""
    if name == "eval":
        return " ".join(arguments)
    if name == "ssh":
        harmless = "46ACTXYanqtvxF:J:c:i:l:o:p:"
        _, destination_onwards = getopt(arguments, harmless)
        return " ".join(getopt(destination_onwards[1:], harmless)[1])
    if name in SHELLS:
        options, operands = getopt(arguments, "ceiluvxo:O:", ["login", "noprofile", "norc"])
        if ("-c", "") in options and operands:
            return operands[0]
    return None


def never_ends(name: str, arguments: list[str]) -> bool:
    if (program := ENDLESS.get(name)) is None:
        return False
    parse = getopt if name == "watch" else gnu_getopt
    arguments = [re.sub(r"^(--follow|--differences)=.*", r"\1", word) for word in arguments]
    options, operands = parse(arguments, program.short, program.long.split())
    follows = any(option in program.only_with.split() for option, _ in options)
    return len(operands) in program.operands and (follows or not program.only_with)
