"""Keeping a keeper's objects on few pages: see the package's docstring.

Allocators put a new object in whatever hole an old one left, and start-up leaves holes on every
page. Once those are filled, new objects land side by side. What fills them is never freed.
"""

from __future__ import annotations

import ctypes
import gc

# CPython serves up to 512 bytes from pools, each for one size, and leaves the rest to malloc.
_STEP = 16
_LARGEST_POOLED = 512
_POOL_SIZE = 1 << 14
_POOL_HEADER = 48
# glibc sets aside seven holes of each small size, for requests of just that size.
_SET_ASIDE = range(24, 1033, _STEP)
_SMALLEST_CHUNK = 24
_LARGER_THAN_ANY_HOLE = 100_000
# With other allocators the marks below may never come, and then memory is only not saved.
_MOST_HOLES = 2000

_from_pool = ctypes.pythonapi.PyObject_Malloc
_from_heap = ctypes.CDLL(None).malloc
for _allocate in (_from_pool, _from_heap):
    _allocate.argtypes, _allocate.restype = (ctypes.c_size_t,), ctypes.c_size_t


def fill_holes(largest_pooled: int = _LARGEST_POOLED) -> None:
    gc.collect()  # This also empties the interpreter's lists of spare tuples, dicts and floats.
    for size in range(largest_pooled, 0, -_STEP):
        for _ in range(_MOST_HOLES):
            if _from_pool(size) % _POOL_SIZE == _POOL_HEADER:  # The first block of a pool.
                break
    for size in 7 * [*_SET_ASIDE]:
        _from_heap(size)
    end_of_heap = _from_heap(_LARGER_THAN_ANY_HOLE)
    for _ in range(_MOST_HOLES):
        if _from_heap(_SMALLEST_CHUNK) > end_of_heap:
            break
