"""The processes that outlive the daemon: the launcher, and the keepers that it forks.

They run under `python -I -S`, so they can import only the standard library, `system` and `files`.
The daemon hands them those from `archive.py`.

A keeper shares the launcher's memory until it writes to a page, and using a Python object writes
to its reference count. So it uses `_socket` and `_signal`: their Python wrappers would take a
running job past 1 MiB. `python -m tests.benchmarks crowd` measures that.
"""
