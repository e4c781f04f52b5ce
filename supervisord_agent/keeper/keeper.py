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
from typing import Any

from supervisord_agent.files.formats import Cancellation, ExitRecord, LaunchSpec, Why, from_json
from supervisord_agent.files.job_folder import JobFolder
from supervisord_agent.system import linux, oom, processes, walls
from supervisord_agent.system.clock import NEVER, timestamp

from . import protocol, spawn
from .capture import ROOM_CHECK_INTERVAL, Capture
from .input.prompts import PromptDetector
from .input.sources import Pipe, Terminal
from .leftover_work import LeftoverWork
from .process_tree import ProcessTree

_GRACE = 5.0
_STRAGGLER_GRACE = 0.1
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
        self, folder: JobFolder, claimed: linux.Descriptor, daemon: _socket.socket, child_ended: int
    ) -> None:
        self.reusable = False
        """Whether this process can take another job from the same daemon."""
        self._folder = folder
        self._claimed = claimed
        self._daemon = daemon
        self._tree = ProcessTree(folder, child_ended)
        self._peers: dict[_socket.socket, walls.Peer | None] = {daemon: None}
        """Each connection, and who made it if it came through the keeper's socket."""
        self._listener: _socket.socket | None = None
        self._home: linux.Descriptor | None = None
        self._exit_file: linux.Descriptor | None = None
        self._captures: dict[str, Capture] = {}
        self._open_pipes: list[Capture] = []
        self._input: Pipe | None = None
        self._prompts: PromptDetector | None = None
        self._deadline = NEVER
        self._time_left: float | None = None
        """While the job is paused, the seconds that are left of its time limit."""
        self._why: Why = "exited"
        self._reason: str | None = None
        self._cancellation: Cancellation | None = None
        self._pacer: _socket.socket | None = None
        """The daemon that sent the last `pace` order."""
        self._receipts = protocol.Receipts()
        self._exit_record: ExitRecord | None = None
        self._recorded = self._has_leftovers = self._ends_with_output = False
        self._interrupt_at_timeout = False
        self._leftover_work: LeftoverWork | None = None

    def run(self, shell: str) -> ExitRecord:
        """Start the job, and look after it until its shell has exited."""
        tree = self._tree
        try:
            launch_spec = self._start(shell)
        except (OSError, ValueError) as error:
            cause = str(error) if os.path.exists(shell) else _NO_BASH.format(shell)
            return {"why": "not_started", "finished_at": timestamp(), "error": cause}
        try:  # `suppress` here would cost each running job several pages of memory.
            if (process := processes.inspect(tree.pid)) is not None:
                self._folder.write_marker(self._claimed, process, launch_spec.get("kind", "task"))
        except OSError:  # The marker's lock still shows that it runs.
            pass
        self._send_state(self._daemon)
        self._ends_with_output = launch_spec.get("ends_with_output", False)
        while self._job_runs():
            self._step()
        self._ends_with_output = False
        ended, self._prompts = time.monotonic(), None
        self._set_paused(False)  # If a paused shell was killed, its leftovers must go on.
        if tree.has_children:
            self._leftover_work = LeftoverWork(tree, self._captures.values())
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
        return self._make_exit_record(launch_spec, ended - tree.started)

    def _job_runs(self) -> bool:
        if self._ends_with_output and self._open_pipes and not self._tree.is_stopping():
            return self._tree.has_children
        return self._tree.shell_runs

    def report_and_linger(self, exit_record: ExitRecord) -> None:
        """Report the exit, then stay until it is safely stored and no leftover process remains."""
        written, tree = False, self._tree
        if self._exit_file is not None:
            with suppress(OSError):
                self._folder.write_exit(self._exit_file, exit_record)
                written = True
        self._folder.remove(".running")
        self._exit_record = exit_record
        is_clean = tree.pid != 0 and not (tree.has_children or tree.scope)
        self.reusable = is_clean and self._daemon in self._peers
        for peer in self._peers:
            self._send_state(peer)
        self._await_recording(written)
        while self._has_leftovers:
            self._step()

    def close(self) -> None:
        """Close everything except the connection to the daemon."""
        if self._listener is not None:
            self._folder.remove_socket()
        visitors = self._peers.keys() - {self._daemon}
        files = (*self._captures.values(), self._exit_file, self._home, self._claimed)
        for each in (self._listener, *visitors, self._input, *files, self._tree):
            if each is not None:
                each.close()

    def _start(self, shell: str) -> LaunchSpec:
        """All that can fail comes before the spawn, so that a failure means the job never ran."""
        self._folder, self._home = self._folder.follow_home()
        folder = self._folder
        self._listener = folder.listen()
        self._exit_file = folder.reserve_exit()
        size = os.lseek(self._claimed, 0, os.SEEK_END)
        launch_spec: LaunchSpec = from_json(os.pread(self._claimed, size, 0))
        paced = launch_spec.get("paced", False)
        try:
            for stream in ("output", "stderr") if launch_spec["separate_stderr"] else ("output",):
                capture = Capture(folder, stream, launch_spec["max_output"], paced=paced)
                self._captures[stream] = capture
                self._open_pipes.append(capture)
            output = self._captures["output"]
            stdin, stdout = spawn.NO_INPUT, output.job_end
            if launch_spec.get("input") == "pty":
                self._input = Terminal(folder, output)
                stdin = stdout = self._input.job_end
            elif launch_spec.get("input") == "pipe":
                self._input = Pipe(*os.pipe(), output)
                stdin = self._input.job_end
            stderr = self._captures["stderr"].job_end if launch_spec["separate_stderr"] else stdout
            self._tree.start(launch_spec, shell, (stdin, stdout, stderr))
        finally:
            for capture in self._captures.values():
                os.close(capture.job_end)
        if self._input is not None:
            self._prompts = PromptDetector(folder, self._tree, self._input, launch_spec["kind"])
        if launch_spec["timeout"] is not None:
            self._deadline = self._tree.started + launch_spec["timeout"]
            self._interrupt_at_timeout = launch_spec.get("interrupt_at_timeout", False)
        return launch_spec

    def _make_exit_record(self, launch_spec: LaunchSpec, duration: float) -> ExitRecord:
        tree = self._tree
        members = tree.members()
        self._has_leftovers = bool(members)
        code = os.waitstatus_to_exitcode(tree.status)
        exit_record: ExitRecord = {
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
            "leftover_pids": tree.living_pids(members),
            "artifacts": launch_spec.get("artifacts") or self._folder.has_artifacts(),
        }
        if tree.earlier_oom_kills is not None and (kills := oom.count_kills()) is not None:
            exit_record["oom_kills"] = kills - tree.earlier_oom_kills
        if self._reason:
            exit_record["reason"] = self._reason
        if self._cancellation is not None:
            exit_record["cancellation"] = self._cancellation
        if self._receipts:
            exit_record["obeyed"] = self._receipts.newest()
        if tree.sandbox is not None:
            exit_record["sandbox"] = tree.sandbox.paths
        return exit_record if tree.scope is None else tree.scope.explain(exit_record)

    def _drain_all(self) -> bool:
        """Returns false if some output waits for room on the disk, because a reader wants it."""
        self._mark_ending(True)
        if self._input is not None:
            self._input.collect_output()
        is_stored = True
        for capture in self._open_pipes:
            capture.drain()
            is_stored &= capture.waits_until() is None
        self._mark_ending(False)
        return is_stored

    def _mark_ending(self, is_ending: bool) -> None:
        for capture in self._captures.values():
            capture.is_ending = is_ending

    def _await_recording(self, written: bool) -> None:
        """Stay until the exit record is safe: in the database, or in a synced `exit` file."""
        while not self._recorded:
            if self._peers:
                self._step()
            elif written and self._folder.has("exit"):
                self._folder.sync_exit()
                return
            elif self._listener is not None and os.path.exists(self._folder.socket_path):
                # The folder was deleted, so only this process has the result. Wait for a daemon.
                self._step(_ORPHAN_CHECK_INTERVAL)
            else:
                return

    def _step(self, longest: float = _LONGEST_SLEEP) -> None:
        """Sleep until something happens, and deal with it."""
        tree, ready = self._tree, self._sleep(longest)
        # Reap first, so that a job which has exited is not reported as cancelled or timed out.
        reaped = tree.reap(ready)
        for capture in [each for each in self._open_pipes if each.pipe in ready]:
            if capture.drain() and ready[capture.pipe] & select.POLLHUP:
                self._open_pipes.remove(capture)
        for peer in [each for each in self._peers if each.fileno() in ready]:
            self._obey(peer)
        if self._listener is not None and self._listener.fileno() in ready:
            self._accept(self._listener)
        if self._input is not None:
            self._step_input(self._input)
        for stream, capture in self._captures.items():
            if capture.size > capture.watched_from:
                capture.watched_from = NEVER
                self._tell_all("output", stream=stream, size=capture.size)
        if time.monotonic() >= self._deadline:
            self._deadline = NEVER
            if self._job_runs() and self._why == "exited":
                self._why = "timed_out"
                self._stop({"grace": _GRACE, "interrupt": self._interrupt_at_timeout})
        stopped = tree.continue_stopping(reaped)
        if self._exit_record is not None and (reaped or stopped):
            members = tree.members()
            self._has_leftovers = bool(members)
            if stopped:
                self._tell_all("stopped", survivors=tree.living_pids(members))
            if not members:
                self._drain_all()

    def _step_input(self, source: Pipe) -> None:
        confirmed = source.step()
        if self._prompts is not None and self._prompts.step():
            source.collect_output()  # The prompt must be on disk before anyone looks for it.
            self._tell_all("needs_input", waiting=self._prompts.waiting)
        for token, offset in confirmed.items():
            self._receipts.add(token, offset)
            self._tell_all("sent", token=token, offset=offset)

    def _sleep(self, longest: float) -> dict[int, int]:
        """Returns the events of each descriptor that is ready."""
        poller = select.poll()
        for connection in filter(None, (self._listener, *self._peers)):
            poller.register(connection, select.POLLIN)
        due = min(self._deadline, self._tree.register(poller))
        for capture in self._open_pipes:
            if (waits_until := capture.waits_until()) is None:
                poller.register(capture.pipe, select.POLLIN)
            else:
                due = min(due, waits_until)
        if self._leftover_work is not None:
            if time.monotonic() >= self._leftover_work.due:
                self._leftover_work.quiet_for()
            due = min(due, self._leftover_work.due)
        if self._input is not None:
            due = min(due, self._input.register(poller))
        if self._prompts is not None:
            due = min(due, self._prompts.due)
        return dict(poller.poll(1000 * max(0, min(due - time.monotonic(), longest))))

    def _set_paused(self, paused: bool) -> str | None:
        """Pause or resume the job, and its time limit with it. Returns the reason, if it cannot."""
        refusal = self._tree.pause() if paused else None
        if not paused:
            self._tree.resume()
        if self._tree.is_paused() and self._time_left is None:
            self._deadline, self._time_left = NEVER, self._deadline - time.monotonic()
            self._tell_all("paused", paused=True)
        elif not self._tree.is_paused() and self._time_left is not None:
            self._deadline, self._time_left = time.monotonic() + self._time_left, None
            self._tell_all("paused", paused=False)
            if self._prompts is not None:
                self._prompts.let_settle()
        return refusal

    def _accept(self, listener: _socket.socket) -> None:
        with suppress(OSError):
            peer = _socket.socket(fileno=listener._accept()[0])  # type: ignore[attr-defined]
            self._peers[peer] = walls.Peer(peer.fileno())
            self._send_state(peer)

    def _obey(self, peer: _socket.socket) -> None:
        tree = self._tree
        match protocol.receive(peer):
            case None:
                del self._peers[peer]
                peer.close()
                self.reusable &= peer is not self._daemon
                if peer is self._pacer:
                    for capture in self._captures.values():
                        capture.await_next_daemon()
            case {"type": "watch", "stream": stream, "offset": int() as offset}:
                if watched := self._captures.get(stream):
                    watched.watched_from = min(offset, watched.watched_from)
            case {"type": "recall", "token": token}:
                protocol.send(peer, "recalled", token=token, offset=self._receipts.get(token))
            # A read-only mount does not keep a sandboxed process from connecting to a socket.
            case _ if (visitor := self._peers[peer]) and visitor.walls() != []:
                survivors = tree.living_pids(tree.members())
                protocol.send(peer, "walled", walled=True, survivors=survivors)
            case {"type": "recorded"}:
                self._recorded = self._exit_record is not None
            case {"type": "stop", "grace": _} as order:
                self._stop(order)
            case {"type": "signal", "signal": number, "token": token} as order if tree.pid:
                # A client sends again if the daemon dies, so obey each token only once.
                if token not in self._receipts:
                    self._receipts.add(token, self._captures["output"].size)
                    self._signal(number, order)
                protocol.send(peer, "signalled", token=token, offset=self._receipts[token])
            case {"type": "send", "token": token, "hex": data, "eof": eof} if self._input:
                if token in self._receipts:
                    protocol.send(peer, "sent", token=token, offset=self._receipts[token])
                # Once the shell has exited, the daemon will hear of that instead.
                elif tree.shell_runs and not self._input.take(token, bytes.fromhex(data), eof):
                    protocol.send(peer, "sent", token=token, offset=None)
            case {"type": "resize", "token": token, "size": [rows, columns]} if self._input:
                if isinstance(self._input, Terminal):
                    self._input.resize(rows, columns)
                protocol.send(peer, "resized", token=token)
            case {"type": "pace", "stream": stream, "offset": offset} if stream in self._captures:
                self._pacer = peer
                self._captures[stream].pace(offset)
            case {"type": "pause", "token": token, "paused": paused} if self._job_runs():
                protocol.send(peer, "steered", token=token, refusal=self._set_paused(paused))

    def _stop(self, order: dict[str, Any]) -> None:
        if self._job_runs() and self._why == "exited":
            self._why, self._reason = "cancelled", order.get("reason")
            self._cancellation = order.get("cancellation")
        # A program that waits at a prompt has nothing to report, and would only ask again.
        if order.get("interrupt") and not (self._prompts and self._prompts.waiting):
            self._tree.interrupt(order["grace"])
        else:
            self._tree.stop(order["grace"], order.get("signal"))
        self._set_paused(False)

    def _signal(self, number: int, order: dict[str, Any]) -> None:
        if number == _signal.SIGCONT:  # Or it would run on with no time limit.
            self._set_paused(False)
        if not order.get("ctrl_c"):
            self._tree.signal_group(number)
        elif self._tree.has_pipeline():  # A Ctrl-C would end it too, but lose what is in the pipe.
            self._stop(order | {"grace": _GRACE, "interrupt": True})
        else:
            self._tree.press_ctrl_c()

    def _send_state(self, peer: _socket.socket) -> None:
        if (ending := self._exit_record) is not None:
            reusable = self.reusable and peer is self._daemon
            output = self._captures["output"].whole_if_small().hex() if self._tree.pid else ""
            quiet = self._leftover_work.quiet_for() if self._leftover_work else None
            protocol.send(peer, "ended", ending=ending, reusable=reusable, hex=output, quiet=quiet)
        else:
            paused = self._tree.is_paused()
            protocol.send(peer, "running", pid=self._tree.pid, level=protocol.LEVEL, paused=paused)
            if self._prompts is not None:
                protocol.send(peer, "needs_input", waiting=self._prompts.waiting)

    def _tell_all(self, kind: str, **fields: object) -> None:
        for peer in self._peers:
            protocol.send(peer, kind, **fields)
