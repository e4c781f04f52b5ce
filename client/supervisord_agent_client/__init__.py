"""Run shell commands as durable jobs.

with Client(owner="chat-42") as sva:
    job = sva.run("pytest -q", key="turn3/call9", timeout=600)
    if not job.done:
        job = sva.wait(job.id)
"""

from typing import TYPE_CHECKING

from ._client.blocking import Client
from ._client.options import Options, SandboxOptions
from ._version import __version__
from .protocol.errors import (
    CursorInvalid,
    DuplicateJob,
    Invalid,
    KeyConflict,
    KeySealed,
    NotFound,
    OutputExpired,
    QueueFull,
    StorageError,
    SvaError,
    Unavailable,
)
from .protocol.records import (
    Artifact,
    Chunk,
    Cleaned,
    Endpoints,
    Event,
    Excerpt,
    FailedStage,
    Idle,
    InboxHead,
    Job,
    Leftover,
    Line,
    Matches,
    Queue,
    Restarted,
    Schedule,
    Screen,
    ShellState,
    State,
    Status,
    Trouble,
    Usage,
)

if TYPE_CHECKING:
    from ._client.asynchronous import AsyncClient
else:

    def __getattr__(name: str) -> object:
        # Importing asyncio takes longer than a whole job, and blocking callers never need it.
        if name == "AsyncClient":
            from ._client.asynchronous import AsyncClient

            return AsyncClient
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = [
    "Artifact",
    "AsyncClient",
    "Chunk",
    "Cleaned",
    "Client",
    "CursorInvalid",
    "DuplicateJob",
    "Endpoints",
    "Event",
    "Excerpt",
    "FailedStage",
    "Idle",
    "InboxHead",
    "Invalid",
    "Job",
    "KeyConflict",
    "KeySealed",
    "Leftover",
    "Line",
    "Matches",
    "NotFound",
    "Options",
    "OutputExpired",
    "Queue",
    "QueueFull",
    "Restarted",
    "SandboxOptions",
    "Schedule",
    "Screen",
    "ShellState",
    "State",
    "Status",
    "StorageError",
    "SvaError",
    "Trouble",
    "Unavailable",
    "Usage",
    "__version__",
]
