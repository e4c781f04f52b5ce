"""Why a login ended, from what ssh printed and its exit code."""

import re

from ..protocol.errors import Unavailable
from ..text import one_line

SSH_FAILED = 255
_NOT_FOUND = 127


class LinkDown(Unavailable):
    """The network failed, so another login may work."""


class Unreachable(LinkDown):
    """No sshd answered: an outage if an earlier login worked, otherwise probably a mistake."""


# The first matching pattern wins, because ssh prints "Connection closed" after a jump host's error.
_CAUSES: list[tuple[bytes, type[Unavailable], str]] = [
    (
        rb"Permission denied \(|Too many authentication failures",
        Unavailable,
        "{host} refused the login: {said} sva cannot answer prompts, so use a key that needs none, "
        "an ssh agent, or an open ControlMaster connection.",
    ),
    (
        rb"Host key verification failed",
        Unavailable,
        "The host key of {host} is unknown or has changed. Run `ssh {host}` once to check it.",
    ),
    (
        rb"Could not resolve hostname|Name or service not known",
        Unreachable,
        "The host {host} is unknown: {said} Check the name, and ~/.ssh/config.",
    ),
    (
        rb"connect to host|open failed|timed out",
        Unreachable,
        "Cannot connect to {host}: {said} Check that it is up, and that `ssh {host}` works.",
    ),
]


def explain_exit(host: str, code: int, stderr: bytes) -> Unavailable:
    said = last_line(stderr)
    if code == _NOT_FOUND:
        return Unavailable(
            f"sva is not installed on {host}, or not on the PATH of a login there. "
            f"Install supervisord-agent on {host}."
        )
    if b"No such command 'remote'" in stderr:
        return Unavailable(f"The sva on {host} is too old to be used over ssh. Upgrade it there.")
    if 0 <= code < SSH_FAILED:
        return Unavailable(
            f"The login to {host} ended with code {code} before sva answered: {said} "
            "Check that sva runs there, and that the shell's profile does not exit or exec."
        )
    for pattern, kind, message in _CAUSES:
        if line := re.search(rb".*(%s).*" % pattern, stderr):
            return kind(message.format(host=host, said=last_line(line[0])))
    return LinkDown(f"The link to {host} dropped: {said} Check that `ssh {host}` works.")


def last_line(stderr: bytes) -> str:
    lines = stderr.decode(errors="replace").strip().splitlines() or ["no reason was given"]
    return one_line(lines[-1][:300]).rstrip(". ") + "."
