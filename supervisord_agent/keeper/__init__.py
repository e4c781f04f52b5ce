"""The processes that outlive the daemon: the launcher, and the keepers that it forks.

A keeper shares the launcher's memory until it writes to a page, and merely using a Python object
writes to its reference count. So what a running job costs is the number of pages that its keeper's
objects lie on. To keep that small, this package loads only `os` and the standard library's C
modules (see `bare`), and the launcher fills the interpreter's caches beforehand (see `rehearsal`).
"""
