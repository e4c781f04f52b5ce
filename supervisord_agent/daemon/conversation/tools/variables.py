"""The variables that `shell` adds, so that a command does not wait for a person."""

from supervisord_agent_client.protocol import wire

_ON_A_TERMINAL = {
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "GH_PAGER": "cat",
    "MANPAGER": "cat",
    "SYSTEMD_PAGER": "cat",
    "AWS_PAGER": "",
    "PYTHONUNBUFFERED": "1",
    "PYTHON_BASIC_REPL": "1",  # The newer REPL indents what is typed, and redraws every key.
}
"""These leave prompts on, because the model asks for a terminal in order to answer them."""
_UNATTENDED = _ON_A_TERMINAL | {
    "EDITOR": "true",
    "VISUAL": "true",
    "GIT_EDITOR": "echo >&2 'No editor was opened, so git goes on with this file unchanged:'",
    "GIT_TERMINAL_PROMPT": "0",
    "GCM_INTERACTIVE": "never",
    "GH_PROMPT_DISABLED": "1",
    "SSH_ASKPASS_REQUIRE": "never",
    "PIP_NO_INPUT": "1",
    "DEBIAN_FRONTEND": "noninteractive",
}


def added_variables(spec: wire.JobSpec, pty: bool) -> dict[str, wire.OsText]:
    if pty:
        return {**spec.extra_env, **_ON_A_TERMINAL}
    inherited, added = spec.env | spec.extra_env, {**spec.extra_env, **_UNATTENDED}
    # Unlike GIT_SEQUENCE_EDITOR, a setting leaves `git -c` and GIT_EDITOR free to script a rebase.
    count = inherited.get("GIT_CONFIG_COUNT", "")
    position = int(count) if isinstance(count, str) and count.isdecimal() else 0
    added["GIT_CONFIG_COUNT"] = str(position + 1)
    added[f"GIT_CONFIG_KEY_{position}"] = "sequence.editor"
    added[f"GIT_CONFIG_VALUE_{position}"] = """eval "$(git var GIT_EDITOR)" '"$@"' #"""
    if "GIT_SEQUENCE_EDITOR" in inherited:  # It would beat the setting.
        added["GIT_SEQUENCE_EDITOR"] = _UNATTENDED["GIT_EDITOR"]
    return added
