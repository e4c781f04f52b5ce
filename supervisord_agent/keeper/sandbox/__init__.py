"""Running a job under bubblewrap. docs/sandbox.md says what that stops.

    keeper -> bwrap -> init.py, PID 1 of the sandbox -> the job's shell

`mount_table.py` decides what the job sees, with `settings.py` and `git.py` for what it must not
change. `sandbox.py` is the keeper's side of `init.py`. `launched.py` puts another program's sandbox
in bwrap's place.
"""
