"""What can go wrong, with the code that names each failure on the wire."""


class SvaError(Exception):
    """Base of every error. The message gives the cause and the next step."""

    code = "internal"

    def __init__(self, message: str, job_id: str | None = None, key: str | None = None) -> None:
        super().__init__(message)
        self.job_id = job_id
        self.key = key


class NotFound(SvaError):
    """No job has that id or name."""

    code = "not_found"


class KeyConflict(SvaError):
    """The key was already used with another command or directory. `job_id` is that job."""

    code = "key_conflict"


class KeySealed(SvaError):
    """`pick_up(key, seal=True)` has sealed this key, so it cannot start a job."""

    code = "key_sealed"


class DuplicateJob(SvaError):
    """`unique` was set, and job `job_id` has the same command and directory and is unfinished."""

    code = "duplicate"


class Invalid(SvaError):
    """The request or setting is wrong. Nothing was changed."""

    code = "invalid"


class QueueFull(SvaError):
    """`max_queued` jobs are waiting already."""

    code = "queue_full"


class Unavailable(SvaError):
    """No daemon answered. A start may still have arrived: use `key` to find out."""

    code = "unavailable"


class StorageError(SvaError):
    """The database or the disk reported an error."""

    code = "storage"


class CursorInvalid(SvaError):
    """The event cursor does not belong to this store."""

    code = "cursor_invalid"


class OutputExpired(SvaError):
    """The job's files are gone."""

    code = "output_expired"


BY_CODE = {error.code: error for error in SvaError.__subclasses__()}
