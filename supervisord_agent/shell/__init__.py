"""The bash that runs before a job's script, and reports shell state, secrets and failed pipelines.

Bash reads this *prelude* through `BASH_ENV`, so the script keeps its text and its line numbers. The
prelude's traps write to files, which the daemon reads once the job has ended.
"""
