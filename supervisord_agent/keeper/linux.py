"""The system calls that the standard library lacks."""

import ctypes
import os

_PR_SET_NAME = 15
_PR_SET_CHILD_SUBREAPER = 36
_FALLOC_FL_KEEP_SIZE = 1
_FALLOC_FL_PUNCH_HOLE = 2

_libc = ctypes.CDLL(None, use_errno=True)
_prctl = _libc.prctl
_fallocate = _libc.fallocate
_fallocate.argtypes = (ctypes.c_int, ctypes.c_int, ctypes.c_int64, ctypes.c_int64)


def _check(result: int) -> None:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def set_name(name: bytes) -> None:
    """Name this process for `ps`, which also takes it out of reach of `pkill python`."""
    _check(_prctl(_PR_SET_NAME, name, 0, 0, 0))


def become_subreaper() -> None:
    """Inherit orphaned descendants, so that none can slip out of the tree."""
    _check(_prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))


def punch_hole(descriptor: int, start: int, end: int) -> None:
    """Free a range of a file without moving what follows."""
    mode = _FALLOC_FL_PUNCH_HOLE | _FALLOC_FL_KEEP_SIZE
    _check(_fallocate(descriptor, mode, start, end - start))
