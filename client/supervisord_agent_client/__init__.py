"""Run shell commands as durable jobs.

with Client(owner="chat-42") as sva:
    job = sva.run("pytest -q", key="turn3/call9", timeout=600)
    if not job.done:
        job = sva.wait(job.id)
"""

# ruff: noqa: I001 (it would give each `X as X` a statement of its own)
from typing import TYPE_CHECKING

from ._client.blocking import Client as Client
from ._client.options import Options as Options, SandboxOptions as SandboxOptions
from ._version import __version__ as __version__
from .hosts import Exec as Exec
from .protocol.errors import (
    CursorInvalid as CursorInvalid,
    DuplicateJob as DuplicateJob,
    Invalid as Invalid,
    KeyConflict as KeyConflict,
    KeySealed as KeySealed,
    NotFound as NotFound,
    OutputExpired as OutputExpired,
    QueueFull as QueueFull,
    StorageError as StorageError,
    SvaError as SvaError,
    Unavailable as Unavailable,
)
from .protocol.records import (
    Artifact as Artifact,
    Chunk as Chunk,
    Cleaned as Cleaned,
    Endpoints as Endpoints,
    Event as Event,
    Excerpt as Excerpt,
    FailedStage as FailedStage,
    Idle as Idle,
    InboxHead as InboxHead,
    Job as Job,
    Leftover as Leftover,
    Line as Line,
    Matches as Matches,
    Queue as Queue,
    Restarted as Restarted,
    Schedule as Schedule,
    Screen as Screen,
    ShellState as ShellState,
    State as State,
    Status as Status,
    Trouble as Trouble,
    Usage as Usage,
)

if TYPE_CHECKING:
    from ._client.asynchronous import AsyncClient as AsyncClient
else:
    # Every class above is public. Importing `X as X` tells type checkers the same.
    __all__ = [name for name in dir() if name[0].isupper() and name != "TYPE_CHECKING"]
    __all__ += ["AsyncClient", "__version__"]

    def __getattr__(name: str) -> object:
        # Blocking callers, such as each `sva` command, need not wait for it to load.
        if name == "AsyncClient":
            from ._client.asynchronous import AsyncClient

            return AsyncClient
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
