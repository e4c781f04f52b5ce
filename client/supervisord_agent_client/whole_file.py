"""Writing one of the user's files whole or not at all, through a full disk or a crash."""

import errno
import os
import stat
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

from .protocol.wire import new_token


class Draft:
    """A file's next content, written beside it. Closing it without a commit leaves no trace.

    It gets the owner, mode and ACL of the file that it replaces, or else those of `like`. If `path`
    is a link, the link stays and its target is replaced, unless `follow_link` is off.
    """

    def __init__(self, path: Path, *, like: Path | None = None, follow_link: bool = True) -> None:
        self._target = Path(os.path.realpath(path)) if follow_link else path
        self._target.parent.mkdir(parents=True, exist_ok=True)
        if follow_link or not path.is_symlink():
            with suppress(FileNotFoundError):
                if not stat.S_ISREG(path.stat().st_mode):
                    raise OSError(errno.EINVAL, "Not a regular file")
                if not os.access(path, os.W_OK):  # A rename would not ask.
                    raise OSError(errno.EACCES, "The file is read-only")
                like = path
        self._path = self._target.with_name(f".sva-{new_token()}")
        opener = partial(os.open, mode=0o600 if like else 0o666)
        self._file = open(self._path, "xb", opener=opener)  # noqa: SIM115
        if like:
            try:
                self._resemble(like)
            except BaseException:
                self.close()
                raise

    def _resemble(self, model: Path) -> None:
        import shutil  # Imported late, because it loads three compressors.

        wanted, own = model.stat(), self._path.stat()
        if (wanted.st_uid, wanted.st_gid) != (own.st_uid, own.st_gid):
            os.fchown(self._file.fileno(), wanted.st_uid, wanted.st_gid)
        with suppress(PermissionError):  # On some mounts, such as FAT, the mount decides these.
            shutil.copystat(model, self._path)
            os.utime(self._path)
            self._path.chmod(stat.S_IMODE(wanted.st_mode) & ~(stat.S_ISUID | stat.S_ISGID))

    def write(self, data: bytes) -> None:
        self._file.write(data)
        self._file.flush()

    def commit(self) -> None:
        os.fsync(self._file.fileno())
        self._path.replace(self._target)
        with suppress(OSError):  # The file is whole either way, and not every folder can be synced.
            sync_folder(self._target.parent)

    def close(self) -> None:
        self._path.unlink(missing_ok=True)
        with suppress(OSError):  # It tries again to write what did not fit.
            self._file.close()


def write(path: Path, data: bytes, *, like: Path | None = None, follow_link: bool = True) -> None:
    try:
        with closing(Draft(path, like=like, follow_link=follow_link)) as draft:
            draft.write(data)
            draft.commit()
    except OSError as error:  # It would name the draft, or no file at all.
        raise OSError(error.errno, error.strerror, str(path)) from None


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
