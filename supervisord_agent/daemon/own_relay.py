"""The relay of `sva daemon --relay`: starting it, starting it again, and stopping it.

It outlives a daemon that crashes or is replaced, and starts the next one as any relay does. So a
box stays within reach. That daemon finds it by a variable, and adopts it unless it is out of date.
"""

import asyncio
import hashlib
import os
import signal
from typing import Any

import msgspec

from supervisord_agent.files import relay_settings
from supervisord_agent.files.relay_settings import RelaySettings
from supervisord_agent.system import processes, walls
from supervisord_agent.system.exits import exits_within
from supervisord_agent.system.processes import Process
from supervisord_agent_client import Invalid, SvaError, builds
from supervisord_agent_client._client.origin import own_origin
from supervisord_agent_client.home import SVA, Home
from supervisord_agent_client.protocol.wire import to_bytes

from . import troubles

_KEEP_UP = "keep the relay up"
_FIRST_PAUSE = 0.25
_LONGEST_PAUSE = 30.0
_STEADY_AFTER = 10.0
_GRACE = 3.0


def remember(home: Home, options: dict[str, Any] | None) -> None:
    """From now on, the home's daemons run a relay with these options, or none."""
    origin = own_origin()
    env = {k: v for k, v in origin.env.items() if k not in ("SVA_JOB_ID", "SVA_JOB_OWNER")}
    origin = msgspec.structs.replace(origin, env=env)
    settings = RelaySettings(options, origin, str(home), _own_walls()) if options else None
    relay_settings.write(home, settings)


def _own_walls() -> list[str]:
    return sorted(walls.confinement_of(os.getpid()).keys() & walls.ALL.keys())


class OwnRelay:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._build = builds.own_record()
        # Another container can have a home at the same path.
        self._mark = f"{processes.PID_NAMESPACE} {home.path.stat().st_dev} {home}"
        self._may_exist = (home.path / "relay.lock").exists()

    async def keep_up(self) -> None:
        pause = _FIRST_PAUSE
        while True:
            try:
                if (relay := await self._adopt_or_start()) is None:
                    return troubles.clear(_KEEP_UP)
                if not await exits_within(relay, _STEADY_AFTER):
                    troubles.clear(_KEEP_UP)
                    pause = _FIRST_PAUSE
                    await exits_within(relay, None)
                troubles.report(_KEEP_UP, "it exited. The daemon's log may say why")
            except (OSError, SvaError) as error:
                troubles.report(_KEEP_UP, error)
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    async def stop(self, but_for: str | None = None) -> Process | None:
        """Stop the relays that daemons started. Returns one that it spared for its version."""
        if not self._may_exist:
            return None
        spared = None
        for relay in await asyncio.to_thread(self._find):
            if not spared and relay.has_variable(f"SVA_RELAY_VERSION={but_for}"):
                spared = relay
                continue
            for number in (signal.SIGTERM, signal.SIGKILL):
                processes.send_signals(relay, number)
                if await exits_within(relay, _GRACE):
                    break
        return spared

    async def _adopt_or_start(self) -> Process | None:
        if (settings := await asyncio.to_thread(relay_settings.read, self._home)) is None:
            return await self.stop()
        self._may_exist = True
        version = hashlib.sha256(self._build + msgspec.json.encode(settings)).hexdigest()
        return await self.stop(but_for=version) or self._start(settings, version)

    def _find(self) -> list[Process]:
        mark = f"SVA_RELAY_OF={self._mark}"
        return [each for each in processes.every_process() if each.has_variable(mark)]

    def _start(self, settings: RelaySettings, version: str) -> Process | None:
        # A backup of the home must not start a second relay under the box's name.
        if (settings.home, settings.walls) != (str(self._home), _own_walls()):
            raise Invalid(
                "it was set up for a home at another path, or across a sandbox's wall. To run it "
                "here, give `sva daemon --relay` its options again"
            )
        env = {name: os.fsdecode(to_bytes(value)) for name, value in settings.origin.env.items()}
        env.update(SVA_SERVING=str(self._home), SVA_RELAY_OF=self._mark, SVA_RELAY_VERSION=version)
        pid = os.posix_spawn(
            SVA[0],
            [*SVA, "relay", "--remembered", f"--home={self._home}"],
            env,
            file_actions=[
                (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDWR, 0),
                (os.POSIX_SPAWN_DUP2, 0, 1),
            ],
            setpgroup=0,  # A Ctrl-C reaches only the daemon, which then stops the relay.
            setsigmask=(),
        )
        return processes.inspect(pid)
