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
    """The key already stands for another command or directory: `job_id` is its job."""

    code = "key_conflict"


class KeySealed(SvaError):
    """`pick_up(key, seal=True)` has ruled that this key never starts."""

    code = "key_sealed"


class DuplicateJob(SvaError):
    """With `unique`: the same command is unfinished in the same directory, as `job_id`."""

    code = "duplicate"


class Invalid(SvaError):
    """The request or setting is wrong. Nothing was changed."""

    code = "invalid"


class QueueFull(SvaError):
    """`max_queued` jobs are waiting already."""

    code = "queue_full"


class Unavailable(SvaError):
    """No daemon answered. After a start the outcome is unknown, and `key` settles it."""

    code = "unavailable"


class StorageError(SvaError):
    """The database or the disk refused."""

    code = "storage"


class CursorInvalid(SvaError):
    """The event cursor does not belong to this store."""

    code = "cursor_invalid"


class OutputExpired(SvaError):
    """The job's files are gone."""

    code = "output_expired"


BY_CODE = {error.code: error for error in SvaError.__subclasses__()}
