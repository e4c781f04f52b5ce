"""The processes that outlive the daemon: the launcher, and the keepers that it forks.

A keeper shares the launcher's memory until it writes to a page, and merely using a Python object
writes to its reference count. So what a running job costs is the number of pages that its keeper's
objects lie on. To keep that small, this package loads only `os` and the standard library's C
modules (see `bare`). The launcher puts those objects side by side (see `packing`), and fills the
interpreter's caches beforehand (see `rehearsal`). On the way from a fork to a running job, an
exception costs pages too, even one that C code raises and catches by itself.
"""
