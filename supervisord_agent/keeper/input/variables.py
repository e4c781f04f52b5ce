"""The variable that tells a program which terminal to ask on."""

import os


def with_own_terminal(environment: str, stdin: int) -> str:
    """gpg's pinentry draws on `GPG_TTY`. The caller's is a terminal that the job must not touch."""
    if (start := f"\0{environment}".find("\0GPG_TTY=")) >= 0:
        environment = environment[:start] + environment[start:].partition("\0")[2]
    return f"{environment}GPG_TTY={os.ttyname(stdin)}\0" if os.isatty(stdin) else environment
