"""Input through a pipe or a terminal."""

import re
import time
from collections import Counter
from contextlib import suppress
from itertools import count as count_from

from supervisord_agent_client import Invalid, OutputExpired

from ..evidence import Violation
from ..journal import note, notes
from ..orders import Order

# Only input has capitals, so a terminal's echo can be told from the output around it.
_LINE, _LAST = "LINE", "LAST"


class Reader(Order, frozen=True):
    """Each attempt notes the lines that it reads, and stops reading after a last line."""

    sends: int = 2
    """How many lines each attempt gets before its last."""

    @property
    def amid_output(self):
        return f"""
            while read -r line; do
                echo $line >> "$root/inputs/$title"
                [[ $line == {_LAST}* ]] && break
            done
        """

    def comparable(self, output):
        return re.sub(r"[A-Z\r\n]", "", output) if self.options.get("pty") else output

    def attend(self, sva, root, journal, job):
        earlier = sum(e["what"] == "sending" and e["key"] == self.key for e in notes(journal))
        # A killed client cannot know whether its send arrived, so it only ends each attempt.
        words = [_LAST] if earlier else [_LINE] * self.sends + [_LAST]
        numbers, attempt = count_from(earlier), None if job.done else job.attempt
        while attempt is not None:
            for word in words:
                self._send(sva, journal, job, word + "I" * next(numbers))
            attempt = _next_attempt(sva, job, attempt)

    def _send(self, sva, journal, job, line):
        note(journal, what="sending", key=self.key, line=line)
        try:
            sva.send(job.id, line, keys="enter")
        except Invalid:
            note(journal, what="refused", key=self.key, line=line, at=time.time())
        else:
            note(journal, what="sent", key=self.key, line=line)

    def received(self, root):
        path = root / "inputs" / self.title
        return path.read_text().splitlines() if path.exists() else []


def _next_attempt(sva, job, attempt):
    """Wait until a later attempt prints. `None` if the job ends instead."""
    with suppress(OutputExpired):
        for chunk in sva.follow(job.id, attempt=attempt):
            if chunk.attempt > attempt:
                return chunk.attempt
    return None


def check(evidence):
    for case in evidence.cases_of(Reader):
        received = case.order.received(case.root)
        for kind, why in _complaints(case, received):
            yield Violation(kind, f"{why}: it read {received} after {case.journal}, in {case}")


def count(evidence):
    counts = Counter()
    for case in evidence.cases_of(Reader):
        channel = "terminal" if case.job.pty else "pipe"
        counts[f"input jobs on a {channel}"] += 1
        counts[f"input lines read from a {channel}"] += len(case.order.received(case.root))
    return counts


def _complaints(case, received):
    tried, sent = ([entry["line"] for entry in case.noted(what)] for what in ("sending", "sent"))
    if len(set(received)) < len(received):
        yield "repeated input", "a line came twice"
    elif [line for line in received if line in sent] != [line for line in sent if line in received]:
        yield "wrong input", "the lines came out of order"
    if not set(received) <= set(tried):
        yield "wrong input", "nobody sent that"
    if case.job.state == "lost":  # Its input, and the record of it, went with the keeper.
        return
    refusals = case.noted("refused")
    if any(entry["line"] in received and entry["at"] < case.cleanable_from for entry in refusals):
        yield "wrong input", "a line arrived, but was reported as not sent"
    # A second last line, from a client that was killed, may find the attempt no longer reading.
    answered = [*sent, *(entry["line"] for entry in refusals)]
    if any(line.startswith(_LINE) and line not in received for line in answered):
        yield "missing input", "a line never arrived"
