"""The store alone, on plain SQLite. No process starts: a test says how each job ends."""

import asyncio
import os
from contextlib import AsyncExitStack

import pytest

from supervisord_agent.settings import Settings
from supervisord_agent.store import (
    activity,
    admission,
    lifecycle,
    queries,
    queues,
    validation,
)
from supervisord_agent.store.writer import Store
from supervisord_agent.system.clock import timestamp
from supervisord_agent_client.home import Home
from supervisord_agent_client.protocol import wire


class PlainStore:
    def __init__(self, path):
        self.home = Home(path)
        self.events = []
        self._runner = asyncio.Runner()
        self._opened = AsyncExitStack()

    def open(self, **settings):
        """As a new daemon would, with these settings."""
        self._runner.run(self._reopen(Settings(**settings)))

    async def _reopen(self, settings):
        await self._opened.aclose()
        self.settings = settings
        self._store = await self._opened.enter_async_context(Store(self.home, settings))
        self._store.listeners.append(self.events.append)

    def close(self):
        self._runner.run(self._opened.aclose())
        self._runner.close()

    def run(self, work, *arguments):
        async def run():
            return await self._store.run(work, *arguments)

        return self._runner.run(run())

    def sql(self, statement, *parameters):
        return self.run(lambda tx: tx.db.execute(statement, parameters).fetchall())

    def spec(self, command="true", *, key=None, cwd=".", env=None, **options):
        key, cwd = key or wire.new_token(), os.path.abspath(cwd)
        return wire.JobSpec(command=command, key=key, cwd=cwd, env=env or {}, **options)

    def submission(self, command="true", *, owner="default", **options):
        return validation.prepare(owner, self.spec(command, **options), None, self.settings)

    def start(self, command="true", **options):
        return self.run(admission.accept, self.submission(command, **options)).job

    def dispatch(self):
        self.run(queues.fill_slots)

    def end(self, job, exit_code=0):
        """Record that the job's shell has exited, and start what can then start."""
        record = {"why": "exited", "finished_at": timestamp(), "exit_code": exit_code, "pid": 7}
        job = self.run(lifecycle.finish, job.id, record)
        self.dispatch()
        return job

    def get(self, id_or_name, owner="default"):
        return self.run(queries.find, owner, id_or_name)

    def list(self, **filters):
        return self.run(queries.list_jobs, "default", wire.List(**filters), None)

    def pick_up(self, key, seal=False):
        return self.run(admission.pick_up, "default", key, seal)

    def inbox(self):
        return self.run(queries.unread, "default", 0, ()).jobs

    def activity(self):
        return self.run(lambda tx: activity.measure(tx.db))

    def started(self):
        """The jobs' names, in the order in which they were started."""
        return [event.job.name for event in self.events if event.type == "job.started"]

    def waiting_for(self, job):
        return self.run(queues.explain, [job])[job.id]


@pytest.fixture
def store(tmp_path, monkeypatch):
    for folder in ("home", "work"):
        (tmp_path / folder).mkdir()
    monkeypatch.chdir(tmp_path / "work")
    store = PlainStore(tmp_path / "home")
    store.open()
    yield store
    store.close()
