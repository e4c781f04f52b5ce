"""What is added to a command's environment, so that nothing waits for a person who is not there."""

ON_A_TERMINAL = {
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "GH_PAGER": "cat",
    "MANPAGER": "cat",
    "SYSTEMD_PAGER": "cat",
    "AWS_PAGER": "",
    "NO_COLOR": "1",
    "PYTHONUNBUFFERED": "1",
    "PYTHON_BASIC_REPL": "1",  # The newer REPL indents what is typed, and redraws every key.
}
"""A terminal was asked for in order to answer prompts, so they stay."""

UNATTENDED = ON_A_TERMINAL | {
    "EDITOR": "true",
    "VISUAL": "true",
    "GIT_EDITOR": "true",
    "GIT_TERMINAL_PROMPT": "0",
    "GCM_INTERACTIVE": "never",
    "GH_PROMPT_DISABLED": "1",
    "SSH_ASKPASS_REQUIRE": "never",
    "PIP_NO_INPUT": "1",
    "DEBIAN_FRONTEND": "noninteractive",
}
