"""Variables added to a command's environment, so that it does not wait for a person."""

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
"""These leave prompts on, because the model asks for a terminal in order to answer them."""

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
