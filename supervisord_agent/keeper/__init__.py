"""The processes that outlive the daemon: the launcher, and the keepers that it forks.

They run under `python -I -S`, so they can import only the standard library, `system` and `files`.

A keeper shares the launcher's memory until it writes to a page, and using a Python object writes
to its reference count. So the less code that runs between the fork and a running job, the less
memory a job costs. `python -m tests.benchmarks crowd` measures it.
"""
