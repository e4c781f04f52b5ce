"""A job in the daemon's memory: its latest record, futures to wait on, and its keeper's link."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple, TypeVar, TypeVarTuple

from msgspec.structs import replace

from supervisord_agent.files.formats import Cancellation, ExitRecord
from supervisord_agent.files.job_folder import JobFolder
from supervisord_agent.keeper.protocol import STEERING, level_of
from supervisord_agent.rules import restarts
from supervisord_agent.store import lifecycle
from supervisord_agent.store.writer import Store, Transaction
from supervisord_agent_client import Invalid, Job, Matches, OutputExpired

from .. import troubles
from ..output.masking import NO_MASK, Mask
from ..output.renderer import read_prompt
from ..output.search import Pattern
from ..output.secrets import Secrets
from ..wait_deadline import Deadline
from .keeper_pool import KeeperLink, NoKeeper

T = TypeVar("T")
Args = TypeVarTuple("Args")
Message = dict[str, Any]

REACH_KEEPER = "start or reach its keeper"

# How long a new daemon gives the readers of an old job to connect again.
_READERS_RETURN = 3.0


class _Order(NamedTuple):
    kind: str
    fields: Message
    answer: asyncio.Future[Message | None]


class LiveJob:
    def __init__(self, home: str, store: Store, job: Job) -> None:
        self._loop = asyncio.get_running_loop()
        self._home = home
        self.store = store
        self.job = job
        self.pid = job.pid
        self.ended: asyncio.Future[Job] = self._loop.create_future()
        self.changed: asyncio.Future[None] = self._loop.create_future()
        """Resolves at the next change. Take it before reading the job, to miss no change."""
        self.sending = asyncio.Lock()
        self._last_prompt = "" if job.prompts else None
        """Empty if an earlier daemon saw the prompt: the stored one may now include typing."""
        self.mid_line = False
        """Whether the last input left its line unfinished."""
        self.small_output = b""
        """All that the last attempt printed, if its keeper has sent that."""
        self.ending: ExitRecord | None = None
        """How the last attempt ended, even if that cannot be stored yet."""
        self.cpu_sample: tuple[float, float, float] | None = None
        """When `usage.py` last looked, the CPU seconds by then, and the percentage it reported."""
        self.attendant: bytes | None = None
        """The connection that started the job, and may go on to set its pace."""
        self.cancellation: Cancellation = {}
        """Who first asked to stop it, and why."""
        self.keeper_level = 0
        self._link: KeeperLink | None = None
        self._is_walled_out = False
        # Orders are kept until they are answered, so they can be sent again after a reconnect.
        self._grace: float | None = None
        self._first_step: Message = {}
        self._orders: dict[str, _Order] = {}
        self._watches: dict[str, int] = {}
        self._written: dict[str, int] = {}
        self._slowest_readers: dict[str, tuple[int, int] | None] = {}
        self._readers_return = Deadline(_READERS_RETURN if job.attempt > 1 else 0)
        if job.done:
            self.ended.set_result(job)

    def folder(self, attempt: int | None = None) -> JobFolder:
        return JobFolder(self._home, self.job.id, attempt or self.job.attempt)

    @property
    def is_up(self) -> bool:
        """Whether its keeper has said that the attempt runs, and not yet that it has ended."""
        return self._link is not None and self.pid is not None

    @property
    def start_time(self) -> float:
        """When this attempt started, as `time.time` counts."""
        return datetime.fromisoformat(self.job.started_at or self.job.created_at).timestamp()

    def kept_attempts(self) -> range:
        return restarts.kept_attempts(self.job.attempt, self.job.restart is not None)

    def note_ending(self, ending: ExitRecord) -> None:
        self.ending = ending
        self._notify()

    def update(self, job: Job) -> None:
        if job.done or job.attempt != self.job.attempt:
            self.pid, self.cpu_sample = job.pid, None
            self._last_prompt, self.mid_line = None, False
            self.keeper_level, self._is_walled_out = 0, False
            self._watches.clear()
            self._written.clear()
            self._drop_orders()
        if job.attempt != self.job.attempt:
            self.small_output, self.ending = b"", None
        self.job = job
        if job.done:
            self.ended.set_result(job)
        self._notify()

    @contextmanager
    def reading_output(self, attempt: int | None = None) -> Iterator[None]:
        """A missing file means "no output yet", unless the attempt has had a process."""
        job, folder = self.job, self.folder(attempt)
        spawned = self.pid is not None or (attempt or job.attempt) < job.attempt
        try:
            yield
        except (FileNotFoundError, NotADirectoryError):
            if spawned:
                raise OutputExpired(
                    f"The output of job {job.id} was cleaned up or deleted from {folder.path}. "
                    "Its state and exit code are still there to get.",
                    job.id,
                ) from None

    async def search(
        self, pattern: Pattern, offset: int, limit: int, mask: Mask = NO_MASK
    ) -> tuple[Matches, int]:
        """Search the output so far. Also returns the offset up to which it was searched."""
        with self.reading_output():
            return await pattern.find(self.folder(), offset, limit, mask)
        return Matches([], offset, more=False), offset

    def _notify(self) -> None:
        self.changed.set_result(None)
        self.changed = self._loop.create_future()

    async def settled(self, seconds: float) -> None:
        """Wait until a running job has a PID or has changed state."""
        if self.job.state == "running" and self.pid is None:
            await asyncio.wait([self.changed], timeout=seconds)

    def require_access(self) -> None:
        if self._is_walled_out:
            raise Invalid(
                f"Job {self.job.id} runs outside this daemon's sandbox, so it takes no input and "
                "no orders from there. Run `sva shutdown`, and try again from outside.",
                self.job.id,
            )

    def _drop_orders(self) -> None:
        while self._orders:
            _, order = self._orders.popitem()
            order.answer.set_result(None)

    def stop(self, grace: float, cancellation: Cancellation, first_step: Message) -> None:
        """`first_step` has the fields of the keeper's order that say what comes before TERM."""
        self.require_access()
        if self._grace is None:
            self.cancellation = cancellation
        self._grace = grace if self._grace is None else min(grace, self._grace)
        self._first_step = first_step
        self._send("stop", grace=self._grace, cancellation=self.cancellation, **first_step)

    async def order(self, kind: str, token: str, **fields: object) -> Message | None:
        """The keeper's answer, or `None` if the attempt ends first."""
        if self.job.done:
            return None
        if token not in self._orders:
            self._orders[token] = _Order(kind, fields, self._loop.create_future())
            self._send(kind, token=token, **fields)
        answer = await asyncio.shield(self._orders[token].answer)
        self.require_access()
        return answer

    async def order_once(self, kind: str, token: str, **fields: object) -> Message | None:
        """Like `order`, for a client that may send it again after the attempt has obeyed it.

        A keeper knows the tokens that it has obeyed, and leaves them in its exit record.
        """
        answer = await self._obeyed(token) or await self.order(kind, token, **fields)
        return answer or await self._obeyed(token)

    async def _obeyed(self, token: str) -> Message | None:
        attempt = self.kept_attempts().start
        while attempt < self.job.attempt or (attempt == self.job.attempt and self.job.done):
            with suppress(PermissionError):
                exit_record = await asyncio.to_thread(self.folder(attempt).read_exit)
                if exit_record and (offset := exit_record.get("obeyed", {}).get(token)) is not None:
                    # Offsets are in the output of the newest attempt.
                    return {"offset": offset if attempt == self.job.attempt else 0}
            attempt += 1
        return None

    async def recall(self, token: str) -> int | None:
        """The offset at which the job took the input with this token, if it is known to have."""
        # An order with this token that is on its way would take the answer for its own.
        if token in self._orders or not (self.keeper_level >= STEERING or self.job.done):
            return None
        answer = await self.order_once("recall", token)
        return None if answer is None else answer["offset"]

    def watch(self, stream: str, offset: int) -> None:
        """Have `changed` resolve when the stream has grown past `offset`."""
        # The keeper's count is ahead of the file's size if someone truncated the file.
        offset = max(offset, self._written.get(stream, 0))
        if offset < self._watches.get(stream, offset + 1):
            self._watches[stream] = offset
            self._send("watch", stream=stream, offset=offset)

    def pace(self, stream: str, slowest: tuple[int, int] | None) -> None:
        """Have the job wait for the reader at this attempt and offset, or for nobody."""
        self._slowest_readers[stream] = slowest
        offset = None
        if slowest is not None:  # A reader of an earlier attempt has had none of this one.
            offset = slowest[1] if slowest[0] == self.job.attempt else 0
        self._send("pace", stream=stream, offset=offset)
        if self._link is None:  # For `await_readers`.
            self._notify()

    async def await_readers(self, attempt: int) -> None:
        """Until no reader that sets the pace needs this attempt, or the job is cancelled."""
        while self._grace is None:
            if any(at and at[0] <= attempt for at in self._slowest_readers.values()):
                await asyncio.shield(self.changed)
            elif self._readers_return.passed:
                return
            else:
                await self._readers_return.wait(self.changed)

    def expect_no_reader(self) -> None:
        for stream in {"output", "stderr"} - self._slowest_readers.keys():
            self.pace(stream, None)

    def hang_up(self) -> None:
        if self._link is not None:
            self._link.close()
        self._notify()

    async def follow(self, link: KeeperLink, secrets: Secrets) -> Message | None:
        """Returns the keeper's `ended` message, or `None` on a hang-up."""
        self._link = link
        try:
            self._send_orders()
            while (message := await link.receive()) and message["type"] != "ended":
                match message:
                    case {"type": "refused"}:
                        raise NoKeeper("the keeper cannot lock and rename the start file")
                    case {"type": "running", "pid": pid}:
                        self.pid, self.keeper_level = pid, level_of(message)
                        troubles.clear(REACH_KEEPER, self.job.id)
                        await self._note_pause(message.get("paused", False))
                        self._notify()
                    case _ if self.pid is None:
                        pass  # A reused keeper's late answer, which is about its last job.
                    case {"walled": True}:
                        self._is_walled_out, self._grace = True, None
                        self._drop_orders()
                        self._notify()
                    case {"type": "paused", "paused": paused}:
                        await self._note_pause(paused)
                    case {"type": "output", "stream": stream, "size": size}:
                        self._written[stream] = size
                        self._watches.clear()
                        self._notify()
                    case {"type": "needs_input", "waiting": waiting}:
                        await self._note_prompt(waiting, secrets)
                    case {"token": token} if token in self._orders:
                        self._orders.pop(token).answer.set_result(message)
            return message
        finally:
            self._link = None

    async def record(
        self, what: str, work: Callable[[Transaction, str, *Args], T], *args: *Args
    ) -> T:
        """Commit store work, whose first argument is the job's id, however long that takes."""
        write = partial(self.store.run, work, self.job.id, *args)
        return await troubles.persist(write, f"record {what}", self.job.id)

    async def _note_pause(self, paused: bool) -> None:
        if paused != self.job.paused:
            await self.record("its pause", lifecycle.note_pause, paused)

    async def _note_prompt(self, waiting: bool, secrets: Secrets) -> None:
        if waiting == self.job.needs_input:
            return
        prompt, is_new = None, False
        if waiting:
            find = partial(secrets.of, self.job.owner, self.job)
            mask = await troubles.persist(find, "record its prompt", self.job.id)
            prompt, last = await read_prompt(self.job, self.folder(), mask), self._last_prompt
            # Echoed typing is not a new prompt: one event per key would reveal a password's length.
            is_new = not (self.mid_line and last is not None and prompt.startswith(last))
        job = await self.record("its prompt", lifecycle.note_prompt, prompt, is_new)
        if is_new:
            self._last_prompt = job.prompt or ""
        else:  # No event will bring the change.
            self.update(replace(self.job, needs_input=job.needs_input, prompt=job.prompt))

    def _send_orders(self) -> None:
        for token, (kind, fields, _) in self._orders.items():
            self._send(kind, token=token, **fields)
        for stream, offset in self._watches.items():
            self._send("watch", stream=stream, offset=offset)
        for stream, slowest in self._slowest_readers.items():
            self.pace(stream, slowest)
        if self._grace is not None:
            self.stop(self._grace, self.cancellation, self._first_step)

    def _send(self, kind: str, **fields: object) -> None:
        if self._link is not None:
            self._link.send(kind, **fields)
