"""What can go wrong, with the code that names each failure on the wire."""

from typing import Literal

BY_CODE: dict[str, type["SvaError"]] = {}


class SvaError(Exception):
    """Base of every error. The message gives the cause and the next step."""

    code = "internal"

    def __init__(self, message: str, job_id: str | None = None, key: str | None = None) -> None:
        super().__init__(message)
        self.job_id = job_id
        self.key = key

    def __init_subclass__(cls, code: str | None = None) -> None:
        if code is not None:
            cls.code, BY_CODE[code] = code, cls


class NotFound(SvaError, code="not_found"):
    """No job has that id or name."""


class KeyConflict(SvaError, code="key_conflict"):
    """The key was already used with another command or directory. `job_id` is that job."""


class KeySealed(SvaError, code="key_sealed"):
    """`pick_up(key, seal=True)` has sealed this key, so it cannot start a job."""


class DuplicateJob(SvaError, code="duplicate"):
    """`unique` was set, and job `job_id` has the same command and directory and is unfinished."""


class Invalid(SvaError, code="invalid"):
    """The request or setting is wrong. Nothing was changed."""


class QueueFull(SvaError, code="queue_full"):
    """`max_queued` jobs are waiting already."""


class Unavailable(SvaError, code="unavailable"):
    """No daemon answered. A start may still have arrived: use `key` to find out."""

    box: Literal["absent", "silent"] | None = None
    """Whether the box was not there or did not answer. `None` if the cause is another."""
    may_have_arrived: bool = True
    """False only if the call has surely had no effect, and never will."""


class StorageError(SvaError, code="storage"):
    """The database or the disk reported an error."""


class CursorInvalid(SvaError, code="cursor_invalid"):
    """The event cursor does not belong to this store."""


class OutputExpired(SvaError, code="output_expired"):
    """The job's files are gone."""
