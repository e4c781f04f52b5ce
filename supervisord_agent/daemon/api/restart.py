"""The `restart` request: a new job in place of an old one, and of those skipped because of it.

Each new job has a key that follows from the request's. So a client that sends the request again
after a crash completes the work, and repeats none of it.
"""

from msgspec.structs import asdict, replace

from supervisord_agent.rules import targets
from supervisord_agent.store import admission, dependencies, queries, validation
from supervisord_agent.store.activity import label
from supervisord_agent.store.validation import Submission
from supervisord_agent_client import DuplicateJob, Invalid, Job, NotFound, Restarted
from supervisord_agent_client.protocol import wire

from .. import directories
from ..conversation.sessions import shell_name
from ..supervision.live_job import LiveJob
from .starting import check_confinement, once_spawned
from .table import Call, handles, shielded


@handles
@shielded
async def restart(call: Call, op: wire.Restart) -> Restarted:
    work = _Restart(call, op)
    job = await once_spawned(call, await work.carry_out(await call.track(op.id)))
    return Restarted(**asdict(job), requeued=work.requeued, warnings=work.warnings)


class _Restart:
    def __init__(self, call: Call, op: wire.Restart) -> None:
        self.requeued: list[str] = []
        self.warnings: list[str] = []
        self._call = call
        self._op = op
        self._store = call.daemon.store

    async def carry_out(self, live: LiveJob) -> Job:
        """Returns the new job."""
        old, op = live.job, self._op
        # Check first, so that a refusal leaves the old job running.
        submission, is_new = await self._prepare(old, op.key, op.extra_env, [], [])
        if is_new:
            for later in await self._store.run(dependencies.waiting_for, old.id):
                if old.id in later.after_any:
                    self.warnings.append(
                        f"Job {label(later)} waited for the old job to end, and does not wait "
                        "for the new one."
                    )
            await self._call.daemon.supervisor.cancel(live, op.grace)
        new = await self._accept(submission)
        for earlier in await self._store.run(dependencies.never_met, old):
            awaited = "is not ready" if earlier.is_service else "has not succeeded"
            self.warnings.append(
                f"Job {new.id} runs although it was to come after job {label(earlier)}, which "
                f"{awaited if earlier.id in old.after else 'has not ended'} ({earlier.state})."
            )
        if op.with_skipped:
            for skipped in await self._store.run(dependencies.skipped_because_of, new):
                await self._queue_again(skipped, f"restart/{new.id}/{skipped.id}")
        elif not old.done:
            found = await self._store.run(dependencies.skipped_because_of, new)
            if waited := [label(job) for job in found if old.id in job.after]:
                self.warnings.append(
                    f"The jobs that waited for the old one were skipped: {', '.join(waited[:10])}. "
                    "A restart with with_skipped (--with-skipped) queues them again."
                )
        return new

    async def _queue_again(self, skipped: Job, key: str) -> None:
        after, after_any = await self._store.run(dependencies.stand_ins, skipped)
        try:
            submission, _ = await self._prepare(skipped, key, {}, after, after_any)
            job = await self._accept(submission)
        except (Invalid, NotFound, DuplicateJob) as refusal:  # It must not stop the others.
            self.warnings.append(f"Job {label(skipped)} was not queued again. {refusal}")
            return
        if job.state == "skipped":
            self.warnings.append(f"Job {label(job)} was skipped again. {job.reason}")
        else:
            self.requeued.append(job.id)

    async def _prepare(
        self, old: Job, key: str, given: wire.Environment, after: list[str], after_any: list[str]
    ) -> tuple[Submission, bool]:
        """The job that replaces `old`, and whether its key is still unused."""
        spec = await self._store.run(queries.spec_of, old)
        variables = {**await self._store.run(queries.extra_env_of, old.id), **given}
        has_own_env = bool(spec.service and spec.env)
        env = spec.env if has_own_env else self._op.env
        shell, name = None, shell_name(old.owner, wire.sandbox_of(spec))
        if spec.session:
            shell = (await self._call.daemon.shells.read(name)).session
        if (target := await self._store.run(queries.target_of, old.id)) is not None:
            if shell is not None:  # The session may have chosen another target since.
                env = dict(targets.in_session(env, shell.state.exported(targets.is_kept)))
                shell = shell._replace(state=shell.state.without(targets.is_kept))
            env = targets.restored(target, env)
        spec = replace(
            spec,
            key=key,
            env=env,
            extra_env={name: value for name, value in variables.items() if value is not None},
            after=after,
            after_any=after_any,
            delay=0.0,
        )
        new = validation.prepare(
            old.owner, spec, None, self._call.daemon.settings, previous_id=old.id, session=shell
        )
        await check_confinement(self._call, spec, new)
        is_new = await directories.submit(self._store, admission.precheck, new) is None
        if is_new and (erased := sorted(variables.keys() - spec.extra_env.keys())):
            raise Invalid(
                f"Job {old.id} was given {', '.join(erased)[:500]}, and clean-up has erased the "
                "values. Restart it with each of them in extra_env (--env), or start a new job.",
                old.id,
            )
        is_known = target is None and has_own_env
        if is_new and not is_known and (names := targets.unconfirmed(target, env, variables)):
            raise Invalid(
                f"Job {old.id} may have had another {', '.join(names)[:500]} than you have, and "
                "sva does not have its value. Restart it with each of them in extra_env (--env), "
                "or start a new job.",
                old.id,
            )
        return new, is_new

    async def _accept(self, submission: Submission) -> Job:
        return (await directories.submit(self._store, admission.accept, submission)).job
