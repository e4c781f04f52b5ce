"""Waiting until a job is ready: by a line of output, a port, or an HTTP status.

Only addresses on which the job's own processes listen are tried. So another server on the same port
does not count, and no request leaves the machine. No event announces a `listen`, so this polls.
"""

import asyncio
import ssl
import time
from contextlib import suppress
from urllib.parse import SplitResult, quote, urlsplit

import msgspec

from supervisord_agent.store import lifecycle
from supervisord_agent_client import Invalid, Job, SvaError
from supervisord_agent_client.protocol import wire

from .. import troubles
from ..output.masking import NO_MASK, Mask
from ..output.search import Pattern
from ..wait_deadline import Deadline
from .live_job import LiveJob
from .patience import Patience
from .ports import Lookout

_CHECK = "check whether it is ready"
_FIRST_PAUSE = 0.02
_USUAL_PAUSE = 0.5
# A service may never become ready, so a pause can grow to a hundredth of the time waited.
_LONGEST_PAUSE = 5.0
_HTTP_TIMEOUT = 10.0
_LOOPBACK_FOR = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class _FirstMatch:
    """The first line that matches a pattern, in a growing output."""

    def __init__(self, pattern: Pattern) -> None:
        self._pattern = pattern
        self._offset = 0
        self.line: str | None = None

    async def look(self, live: LiveJob, mask: Mask = NO_MASK) -> str | None:
        if self.line is None:
            matches, seen = await live.search(self._pattern, self._offset, 1, mask)
            self._offset, self.line = matches.next_offset, next(iter(matches.lines), None)
            live.watch("output", seen)
        return self.line


async def parse(
    op: wire.CheckReady | wire.WaitReady,
) -> tuple[SplitResult | None, _FirstMatch | None, _FirstMatch | None]:
    if not (op.log or op.port or op.http):
        raise Invalid("Say what ready means: give log, port or http (as flags, --log and so on).")
    if op.status and not op.http:
        raise Invalid("A status needs a URL to ask. Give http too.")
    url = _parse_url(op.http, op.port) if op.http else None
    log = _FirstMatch(await Pattern.compile("log pattern", op.log)) if op.log else None
    fail = _FirstMatch(await Pattern.compile("fail pattern", op.fail)) if op.fail else None
    return url, log, fail


async def wait_ready(
    live: LiveJob,
    op: wire.WaitReady,
    wait: float | None,
    mask: Mask = NO_MASK,
    gives_up_early: bool = False,
) -> str | None:
    """`None` once it is ready, and otherwise why it is not.

    With `gives_up_early`, it does not wait for a server that keeps answering with a status such as
    401, whose port is taken, or that has settled on other ports.
    """
    url, log, fail = await parse(op)
    ports = [op.port] if op.port else []
    if url is not None:
        ports.append(url.port or (443 if url.scheme == "https" else 80))
    if live.job.sandbox == "offline" and ports:
        raise Invalid(
            f"Job {live.job.id} is offline, so nothing can reach its ports. Wait for a line of its "
            "log, or start it with the sandbox `workspace`.",
            live.job.id,
        )
    deadline, pause, first_attempt = Deadline(wait), _FIRST_PAUSE, live.job.attempt
    began, lookout, patience = time.monotonic(), Lookout(live, ports), Patience()
    while True:
        changed, job, seen, status = live.changed, live.job, None, 0
        if job.done:
            why = job.reason or f"It exited with code {job.exit_code}, so it is not ready."
            holder = ports and (await asyncio.to_thread(lookout.look)).holder
            return f"{why} {holder}." if holder else why
        # Under a policy, a pause is no bad sign in itself: one follows every reboot.
        awaits_retry = job.state == "queued" and job.attempt > 1 and not job.restart
        if job.attempt > first_attempt or awaits_retry:
            again = "restarted" if job.restart else "retried"
            return f"Attempt {job.attempt - 1} ended, so it is not ready. It is {again}."
        if job.state == "queued":
            lacking = "it has not started" if job.attempt == 1 else "it waits for its restart"
        elif job.paused:
            lacking = "it is paused"
        elif ports and (seen := await asyncio.to_thread(lookout.look)).missing:
            lacking = seen.lacking
        elif log and await log.look(live) is None:
            lacking = f"no line of its output matches {op.log!r}"
        elif url and seen:
            lacking, status = await _ask(op, url, seen.hosts[ports[-1]], ports[-1], deadline)
        else:
            lacking = ""
        # Check this last, so that a failure printed together with the ready line is not missed.
        if fail and (line := await fail.look(live, mask)) is not None:
            return f"A line of its output matches the fail pattern: {line}"
        if live.job.attempt == job.attempt and not live.job.done:
            if not lacking:
                return None
            is_hopeless = gives_up_early and patience.is_spent(time.monotonic(), seen, status)
            if deadline.passed or is_hopeless:
                return f"Not ready yet: {lacking}."
        if ports and job.state == "running":
            await deadline.wait(live.ended, at_most=pause)
            waited = time.monotonic() - began
            pause = min(1.5 * pause, max(_USUAL_PAUSE, waited / 100), _LONGEST_PAUSE)
        else:
            await deadline.wait(changed)


def own_conditions(job: Job) -> wire.WaitReady:
    return msgspec.convert({"id": job.id, **job.ready_when}, wire.WaitReady)


async def watch(live: LiveJob) -> None:
    """Find out when this attempt is ready by its own conditions, though no client is asking."""
    attempt, op = live.job.attempt, own_conditions(live.job)
    while live.job.attempt == attempt and not (live.job.done or live.job.ready):
        if not live.is_up:  # The log of a service that died while no daemon ran proves nothing.
            await asyncio.shield(live.changed)
            continue
        try:
            if await wait_ready(live, op, None) is None and live.is_up:
                await live.record("that it is ready", lifecycle.note_ready, attempt)
        except (SvaError, OSError) as error:
            troubles.report(_CHECK, error, op.id)
            await asyncio.sleep(_LONGEST_PAUSE)
            troubles.clear(_CHECK, op.id)


def _parse_url(http: str, port: int | None) -> SplitResult:
    """A path will do if there is a port, and `http://` may be left out."""
    if http.startswith("/"):
        http = f"localhost:{port}{http}" if port else ""
    with suppress(ValueError):
        url = urlsplit(http if "://" in http else f"http://{http}")
        plain = url.netloc.isascii() and url.netloc.isprintable()
        if url.scheme in ("http", "https") and url.hostname and url.port != 0 and plain:
            return url
    raise Invalid("The http option is no URL. Give one like http://localhost:3000/health.")


async def _ask(
    op: wire.WaitReady, url: SplitResult, host: str, port: int, deadline: Deadline
) -> tuple[str, int]:
    """Why the URL is not ready, or "" if it is. And its status, or 0."""
    try:
        async with asyncio.timeout(min(_HTTP_TIMEOUT, max(1, deadline.left))):
            status = await _status(url, _LOOPBACK_FOR.get(host, host), port)
    except (OSError, ValueError, IndexError):
        return f"{op.http} gives no HTTP answer", 0
    wanted = status == op.status if op.status else status < 400
    return "" if wanted else f"{op.http} answers with status {status}", status


async def _status(url: SplitResult, host: str, port: int) -> int:
    tls = None
    if url.scheme == "https":  # We know the peer's process, and its certificate is self-signed.
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    name = url.hostname if tls else None
    reader, writer = await asyncio.open_connection(host, port, ssl=tls, server_hostname=name)
    try:
        target = quote(f"{url.path or '/'}?{url.query}".removesuffix("?"), safe="/?&=%:+,;@")
        writer.write(
            f"GET {target} HTTP/1.1\r\nHost: {url.netloc}\r\nConnection: close\r\n\r\n".encode()
        )
        status = int((await reader.readline()).split()[1])
        # Hanging up on a server in mid-answer would put a traceback in its log.
        with suppress(OSError):
            async with asyncio.timeout(0.25):
                while await reader.read(1 << 16):
                    pass
        return status
    finally:
        writer.close()
