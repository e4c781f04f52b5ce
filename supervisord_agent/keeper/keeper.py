"""The keeper: the parent process of one job at a time.

Only a parent learns an exit status, so the parent must outlive any daemon. The keeper claims the
start file, starts the job, stores its output, enforces its time limit and writes `exit`. Daemons
connect to its socket, and are told only what is already on disk.
"""

import _signal
import _socket
import os
import select
import time
from contextlib import suppress

from supervisord_agent.files.formats import ExitRecord, Why
from supervisord_agent.files.job_folder import JobFolder
from supervisord_agent.system import processes, walls
from supervisord_agent.system.clock import NEVER, timestamp

from . import protocol
from .capture import ROOM_CHECK_INTERVAL, Capture
from .input.pipe import Pipe
from .input.prompts import PromptDetector
from .input.relay import InputRelay, Receipts
from .input.terminal import Terminal
from .leftover_work import LeftoverWork
from .process_tree import ProcessTree

_TIMEOUT_GRACE = 5.0
_STRAGGLER_GRACE = 0.1
_MAX_LISTED_PIDS = 256
_LONGEST_SLEEP = 86400.0
_ORPHAN_CHECK_INTERVAL = 60.0
_NO_BASH = "jobs run in bash, and {} does not exist. Install bash (on Alpine: `apk add bash`)."


def serve(home: str, shell: str, daemon: _socket.socket, child_ended: int) -> None:
    """Keep jobs for `daemon` until it goes away or a job leaves processes behind."""
    while (order := protocol.receive(daemon)) is not None:
        if order["type"] != "start":
            continue
        folder = JobFolder(home, order["job"])
        claimed = folder.claim()
        if claimed is None:
            protocol.send(daemon, "refused")
            continue
        keeper = Keeper(folder, claimed, daemon, child_ended)
        keeper.report_and_linger(keeper.run(shell))
        keeper.close()
        if not keeper.reusable:
            return


class Keeper:
    def __init__(
        self, folder: JobFolder, claimed: int, daemon: _socket.socket, child_ended: int
    ) -> None:
        self.reusable = False
        """Whether this process can take another job from the same daemon."""
        self._folder = folder
        self._claimed = claimed
        self._daemon = daemon
        self._child_ended = child_ended
        self._peers = {daemon.fileno(): daemon}
        self._visitors: dict[_socket.socket, walls.Peer] = {}
        """Who has connected to the socket."""
        self._listener: _socket.socket | None = None
        self._home: int | None = None
        self._exit_file: int | None = None
        self._captures: dict[str, Capture] = {}
        self._open_pipes: dict[int, Capture] = {}
        self._input: Pipe | None = None
        self._relay: InputRelay | None = None
        self._kind = "task"
        self._wants_artifacts = False
        self._tree: ProcessTree | None = None
        self._deadline = NEVER
        self._time_left: float | None = None
        """Of the time limit, while the job is paused."""
        self._why: Why = "exited"
        self._reason: str | None = None
        self._watches: dict[str, int] = {}
        self._pacer: _socket.socket | None = None
        """The daemon that last spoke for the readers."""
        self._receipts = Receipts()
        self._exit_record: ExitRecord | None = None
        self._recorded = False
        self._has_leftovers = False
        self._leftover_work: LeftoverWork | None = None

    def run(self, shell: str) -> ExitRecord:
        """Start the job, and look after it until its shell has exited."""
        try:
            tree = self._tree = self._start(shell)
        except (OSError, ValueError) as error:
            cause = str(error) if os.path.exists(shell) else _NO_BASH.format(shell)
            return {"why": "not_started", "finished_at": timestamp(), "error": cause}
        try:  # `suppress` here would cost each running job several pages of memory.
            if (process := processes.inspect(tree.pid)) is not None:
                self._folder.write_marker(self._claimed, process, self._kind)
        except OSError:  # The marker's lock still shows that it runs.
            pass
        self._send_state(self._daemon)
        while tree.status is None:
            self._step()
        ended = time.monotonic()
        if self._relay is not None:
            self._relay.note_exit()
        self._resume(tree)  # If a paused shell was killed, its leftovers must not stay stopped.
        self._deadline = NEVER
        if tree.has_children:
            self._leftover_work = LeftoverWork(self._effort(tree, tree.members()))
        self._mark_ending(True)
        # The `tee` in `exec > >(tee log)` writes the last output just after the shell exits.
        while tree.has_children and (left := ended + _STRAGGLER_GRACE - time.monotonic()) > 0:
            self._step(left)
        self._mark_ending(False)
        while tree.is_stopping():
            self._step()
        # Take what is in the pipes now. A leftover process may keep them open for ever.
        while not self._drain_all():
            self._step(ROOM_CHECK_INTERVAL)
        for capture in self._captures.values():
            capture.leave_room_for_the_result()
        exit_record = self._make_exit_record(tree, tree.status, ended - tree.started)
        if self._reason and self._why == "cancelled":
            exit_record["reason"] = self._reason
        if self._receipts:
            exit_record["obeyed"] = self._receipts.newest()
        if tree.sandbox is not None:
            exit_record["sandbox"] = tree.sandbox.paths
        return exit_record if tree.scope is None else tree.scope.explain(exit_record)

    def report_and_linger(self, exit_record: ExitRecord) -> None:
        """Report the exit, then stay until it is safely stored and no leftover process remains."""
        written = self._write_exit(exit_record)
        self._await_recording(written)
        while self._has_leftovers:
            self._step()

    def close(self) -> None:
        """Close everything except the connection to the daemon."""
        if self._listener is not None:
            self._folder.remove_socket()
            self._listener.close()
        for peer in self._peers.values():
            if peer is not self._daemon:
                peer.close()
        for capture in self._captures.values():
            capture.close()
        if self._input is not None:
            self._input.close()
        if self._exit_file is not None:
            os.close(self._exit_file)
        if self._home is not None:
            os.close(self._home)
        os.close(self._claimed)
        if self._tree is not None and self._tree.scope is not None:
            self._tree.scope.close()
        if self._tree is not None and self._tree.sandbox is not None:
            self._tree.sandbox.socket.close()

    def _start(self, shell: str) -> ProcessTree:
        """All that can fail comes before the spawn, so that a failure means the job never ran."""
        by_name = self._folder  # The job's own processes need real paths.
        self._folder, self._home = by_name.follow_home()
        self._listener = self._folder.listen()
        self._exit_file = self._folder.reserve_exit()
        launch_spec = self._folder.read_launch_spec(self._claimed)
        paced = launch_spec.get("paced", False)
        try:
            for stream in ("output", "stderr") if launch_spec["separate_stderr"] else ("output",):
                capture = Capture(self._folder, stream, launch_spec["max_output"], paced=paced)
                self._captures[stream] = self._open_pipes[capture.pipe] = capture
            output = self._captures["output"]
            stdout = output.job_end
            if launch_spec.get("input") == "pty":
                self._input = Terminal(self._folder, output)
                stdout = self._input.job_end
            elif launch_spec.get("input") == "pipe":
                self._input = Pipe()
            stderr = self._captures["stderr"].job_end if launch_spec["separate_stderr"] else stdout
            stdin = None if self._input is None else self._input.job_end
            tree = ProcessTree(by_name, launch_spec, shell, stdin, stdout, stderr)
        finally:
            for capture in self._captures.values():
                os.close(capture.job_end)
        self._kind = launch_spec.get("kind", "task")
        if self._input is not None:
            detector = PromptDetector(self._folder, tree, self._input, self._kind == "service")
            self._relay = InputRelay(self._input, detector, output, self._receipts, self._tell_all)
        self._wants_artifacts = launch_spec.get("artifacts", False)
        if launch_spec["timeout"] is not None:
            self._deadline = tree.started + launch_spec["timeout"]
        return tree

    def _make_exit_record(self, tree: ProcessTree, status: int, duration: float) -> ExitRecord:
        members = tree.members()
        self._has_leftovers = bool(members)
        code = os.waitstatus_to_exitcode(status)
        return {
            "why": self._why,
            "finished_at": timestamp(),
            "exit_code": code if code >= 0 else 128 - code,
            "signal": None if code >= 0 else -code,
            "pid": tree.pid,
            "duration": round(duration, 6),
            "cpu_seconds": round(tree.cpu_seconds, 6),
            "max_rss": tree.max_rss,
            "output_bytes": self._captures["output"].size,
            "dropped_bytes": sum([capture.dropped for capture in self._captures.values()]),
            "leftover_pids": _living(tree.without_helpers(members)),
            "artifacts": self._wants_artifacts or self._folder.has_artifacts(),
        }

    def _drain_all(self) -> bool:
        """Returns false if some output waits for room on the disk, because a reader wants it."""
        self._mark_ending(True)
        if self._relay is not None:
            self._relay.collect_output()
        is_stored = True
        for capture in self._open_pipes.values():
            capture.drain()
            is_stored &= capture.waits_until() is None
        self._mark_ending(False)
        return is_stored

    def _mark_ending(self, is_ending: bool) -> None:
        for capture in self._captures.values():
            capture.is_ending = is_ending

    def _effort(self, tree: ProcessTree, members: list[processes.Process]) -> processes.Effort:
        effort = processes.Effort(members)
        effort.cpu_seconds += tree.cpu_seconds
        effort.written += sum(capture.size for capture in self._captures.values())
        return effort

    def _quiet_for(self) -> float | None:
        """The seconds since the job's leftovers last worked, if they ever have."""
        if self._tree is None or self._leftover_work is None:
            return None
        members = self._tree.members()
        quiet_for = self._leftover_work.quiet_for(self._effort(self._tree, members))
        # On a crowded machine, a process that wants the CPU may have had little of it.
        return 0.0 if any(process.state in b"RD" for process in members) else quiet_for

    def _write_exit(self, exit_record: ExitRecord) -> bool:
        """Write `exit`, drop the marker, tell the daemon. Returns whether `exit` is on disk."""
        written = False
        if self._exit_file is not None:
            with suppress(OSError):
                self._folder.write_exit(self._exit_file, exit_record)
                written = True
        self._folder.remove(".running")
        self._exit_record = exit_record
        self.reusable = self._tree is not None and not (self._tree.has_children or self._tree.scope)
        self.reusable &= self._daemon in self._peers.values()
        for peer in self._peers.values():
            self._send_state(peer)
        return written

    def _await_recording(self, written: bool) -> None:
        """Stay until the exit record is safe: in the database, or in a synced `exit` file."""
        while not self._recorded:
            if self._peers:
                self._step()
            elif written and self._folder.has_exit():
                self._folder.sync_exit()
                return
            elif self._listener is not None and os.path.exists(self._folder.socket_path):
                # The folder was deleted, so only this process has the result. Wait for a daemon.
                self._step(_ORPHAN_CHECK_INTERVAL)
            else:
                return

    def _step(self, longest: float = _LONGEST_SLEEP) -> None:
        """Sleep until something happens, and deal with it."""
        poller = select.poll()
        for descriptor in (self._child_ended, *self._peers):
            poller.register(descriptor, select.POLLIN)
        if self._listener is not None:
            poller.register(self._listener, select.POLLIN)
        due, sandbox = self._deadline, None
        for capture in self._open_pipes.values():
            if (waits_until := capture.waits_until()) is None:
                poller.register(capture.pipe, select.POLLIN)
            else:
                due = min(due, waits_until)
        if self._leftover_work is not None:
            if time.monotonic() >= self._leftover_work.due:
                self._quiet_for()
            due = min(due, self._leftover_work.due)
        if self._tree is not None:
            if self._tree.sandbox is not None and self._tree.status is None:
                poller.register(sandbox := self._tree.sandbox.socket.fileno(), select.POLLIN)
            due = min(due, self._tree.next_kill, self._tree.next_check)
        if self._relay is not None:
            self._relay.register(poller)
            due = min(due, self._relay.due)
        ready = dict(poller.poll(1000 * max(0, min(due - time.monotonic(), longest))))

        # Reap first, so that a job which has exited is not reported as cancelled or timed out.
        reaped = ready.pop(self._child_ended, None) is not None
        if reaped:
            os.read(self._child_ended, 4096)
        if self._tree is not None and sandbox in ready:
            self._tree.hear_from_sandbox()
            reaped = True
        if self._tree is not None and (reaped or time.monotonic() >= self._tree.next_check):
            self._tree.reap()
            reaped = True
        for descriptor in ready:
            if descriptor in self._open_pipes:
                self._drain(self._open_pipes[descriptor], ready[descriptor])
            elif descriptor in self._peers:
                self._obey(self._peers[descriptor])
            elif self._listener is not None and descriptor == self._listener.fileno():
                self._accept()
        if self._relay is not None:
            self._relay.step()
            self._report_growth(self._captures["output"])
        if self._tree is not None:
            self._enforce_stop(self._tree, reaped)

    def _enforce_stop(self, tree: ProcessTree, reaped: bool) -> None:
        if time.monotonic() >= self._deadline:
            self._stop(tree, "timed_out", _TIMEOUT_GRACE)
        was_stopping = tree.is_stopping()
        if was_stopping and (reaped or time.monotonic() >= tree.next_kill):
            tree.continue_stopping()
        stopped = was_stopping and not tree.is_stopping()
        if self._exit_record is not None and (reaped or stopped):
            members = tree.members()
            self._has_leftovers = bool(members)
            if stopped:
                self._tell_all("stopped", survivors=_living(tree.without_helpers(members)))
            if not members:
                self._drain_all()

    def _stop(self, tree: ProcessTree, why: Why, grace: float, signal: int | None = None) -> None:
        if tree.status is None and self._why == "exited":
            self._why = why
        if signal is not None:
            tree.stop_main_first(signal, grace)
        elif why == "cancelled" or self._why == why:
            tree.stop(grace)
        self._follow_pause(tree)
        self._deadline = NEVER

    def _resume(self, tree: ProcessTree) -> None:
        tree.resume()
        self._follow_pause(tree)

    def _follow_pause(self, tree: ProcessTree) -> None:
        """If the job was just paused or resumed, do the same to its time limit, and say so."""
        if tree.is_paused() and self._time_left is None:
            self._deadline, self._time_left = NEVER, self._deadline - time.monotonic()
            self._tell_all("paused", paused=True)
        elif not tree.is_paused() and self._time_left is not None:
            self._deadline, self._time_left = time.monotonic() + self._time_left, None
            self._tell_all("paused", paused=False)
            if self._relay is not None:
                self._relay.note_resume()

    def _set_paused(self, tree: ProcessTree, paused: bool) -> str | None:
        """Returns the reason, if it cannot."""
        if not paused:
            self._resume(tree)
            return None
        refusal = tree.pause()
        self._follow_pause(tree)
        return refusal

    def _drain(self, capture: Capture, events: int) -> None:
        if capture.drain() and events & select.POLLHUP:
            del self._open_pipes[capture.pipe]
        self._report_growth(capture)

    def _report_growth(self, capture: Capture) -> None:
        if capture.size > self._watches.get(capture.stream, NEVER):
            del self._watches[capture.stream]
            self._tell_all("output", stream=capture.stream, size=capture.size)

    def _accept(self) -> None:
        assert self._listener is not None
        with suppress(OSError):
            peer = _socket.socket(fileno=self._listener._accept()[0])  # type: ignore[attr-defined]
            self._peers[peer.fileno()] = peer
            self._visitors[peer] = walls.Peer(peer.fileno())
            self._send_state(peer)

    def _obey(self, peer: _socket.socket) -> None:
        match protocol.receive(peer):
            case None:
                del self._peers[peer.fileno()]
                self._visitors.pop(peer, None)
                peer.close()
                self.reusable &= peer is not self._daemon
                for capture in self._captures.values() if peer is self._pacer else ():
                    capture.await_next_daemon()
            case {"type": kind} if kind not in ("watch", "recall") and self._is_walled(peer):
                members = self._tree.without_helpers(self._tree.members()) if self._tree else []
                protocol.send(peer, "walled", walled=True, survivors=_living(members))
            case {"type": "recorded"}:
                self._recorded = self._exit_record is not None
            case {"type": "stop", "grace": grace} as order if self._tree is not None:
                if self._why == "exited":
                    self._reason = order.get("reason")
                self._stop(self._tree, "cancelled", grace, order.get("signal"))
            case {"type": "signal", "signal": number, "token": token} if self._tree is not None:
                # A client sends again if the daemon dies, so obey each token only once.
                if token not in self._receipts:
                    self._receipts.add(token, self._captures["output"].size)
                    if number == _signal.SIGCONT:  # Or it would run on with no time limit.
                        self._resume(self._tree)
                    self._tree.signal_group(number)
                protocol.send(peer, "signalled", token=token)
            case {"type": "send", "token": token, "hex": data, "eof": eof} if self._relay:
                self._relay.take(token, bytes.fromhex(data), eof)
            case {"type": "recall", "token": token}:
                protocol.send(peer, "recalled", token=token, offset=self._receipts.get(token))
            case {"type": "resize", "token": token, "size": [rows, columns]} if self._relay:
                self._relay.resize(rows, columns)
                protocol.send(peer, "resized", token=token)
            case {"type": "watch", "stream": stream, "offset": int() as offset} if (
                stream in self._captures
            ):
                self._watches[stream] = min(offset, self._watches.get(stream, offset))
                self._report_growth(self._captures[stream])
            case {"type": "pace", "stream": stream, "offset": offset} if stream in self._captures:
                self._pacer = peer
                self._captures[stream].pace(offset)
            case {"type": "pause", "token": token, "paused": paused} if self._tree is not None:
                if self._tree.status is None:  # Otherwise the daemon will hear of the job's end.
                    refusal = self._set_paused(self._tree, paused)
                    protocol.send(peer, "steered", token=token, refusal=refusal)

    def _is_walled(self, peer: _socket.socket) -> bool:
        """A read-only mount does not keep a sandboxed process from connecting to a socket."""
        return peer in self._visitors and self._visitors[peer].walls() != []

    def _send_state(self, peer: _socket.socket) -> None:
        if self._exit_record is not None:
            reusable = self.reusable and peer is self._daemon
            output = self._captures["output"].whole_if_small().hex() if self._tree else ""
            ending, quiet = self._exit_record, self._quiet_for()
            protocol.send(peer, "ended", ending=ending, reusable=reusable, hex=output, quiet=quiet)
        elif self._tree is not None:
            paused = self._time_left is not None
            protocol.send(peer, "running", pid=self._tree.pid, level=protocol.LEVEL, paused=paused)
            if self._relay is not None:
                self._relay.report()

    def _tell_all(self, kind: str, **fields: object) -> None:
        for peer in self._peers.values():
            protocol.send(peer, kind, **fields)


def _living(members: list[processes.Process]) -> list[int]:
    return [process.pid for process in members if not process.zombie][:_MAX_LISTED_PIDS]
