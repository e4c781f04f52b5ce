"""When more waiting for a server is unlikely to help. All times are in seconds."""

from .ports import Sighting

# A server that goes on giving such an answer is up, and waiting longer will not change it.
_REFUSALS = set(range(400, 500)) - {408, 425, 429}
_IF_REFUSED = 1.5
# `kill $old; serve` needs a moment to free its port, and Vite to choose another.
_IF_TAKEN = 4.0
# A job that has only other ports may have opened a debug port first. So it must also be idle.
_IF_SILENT = 4.0
# It may print "waiting for the database", but it may also print a heartbeat for ever.
_IF_PRINTING = 30.0
# A share of one core. An idle server's timers use less.
_WORKING_CPU = 0.05
# The kernel counts CPU time too coarsely for a shorter span.
_CPU_SPAN = 1.0


class Patience:
    def __init__(self) -> None:
        self._signs: dict[str, tuple[object, float]] = {}
        self._cpu_sample = (0.0, 0.0)
        self._worked_at = 0.0

    def is_spent(self, now: float, seen: Sighting | None, status: int) -> bool:
        def lasted(name: str, sign: object) -> float:
            """For how long this sign has been true and unchanged."""
            if not sign or name not in self._signs or self._signs[name][0] != sign:
                self._signs[name] = (sign, now)
            return now - self._signs[name][1]

        idle = silent = None
        if seen and seen.missing and seen.hosts:
            idle = (seen.hosts, self._last_worked(now, seen.cpu_seconds))
            silent = (idle, seen.output_size)
        verdicts = [
            lasted("refused", status in _REFUSALS) > _IF_REFUSED,
            lasted("taken", seen and seen.holder) > _IF_TAKEN,
            lasted("silent", silent) > _IF_SILENT,
            lasted("idle", idle) > _IF_PRINTING,
        ]
        return any(verdicts)

    def _last_worked(self, now: float, cpu_seconds: float) -> float:
        then, cpu_then = self._cpu_sample
        if now - then >= _CPU_SPAN:
            self._cpu_sample = (now, cpu_seconds)
            if abs(cpu_seconds - cpu_then) > _WORKING_CPU * (now - then):
                self._worked_at = now
        return self._worked_at
