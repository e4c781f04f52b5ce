"""How sva serves each harness. `--harness NAME` selects a row."""

from typing import Literal, NamedTuple

Waking = Literal["rewake", "queue", "ask", "plugin"]
"""How a hook hands news to the model once its turn has ended.

rewake  It waits in the background, and exits 2 with the news on stderr.
queue   It waits in the background, and runs `codex queue`.
ask     The harness waits for it, and may drop its answer, so it only asks for a `job_wait`.
plugin  It prints the news for sva's plugin, which says when the model has it.
"""


class Profile(NamedTuple):
    name: str
    waking: Waking | None
    names_calls: bool = False
    """Each call says its conversation. Otherwise, the last `SessionStart` does."""
    max_wait: float = 600
    session: bool = True
    text_only: bool = True
    """No structured content, which some harnesses show in place of the text, and no resources."""


PROFILES = {
    profile.name: profile
    for profile in (
        Profile("claude-code", "rewake"),
        Profile("codex", "queue", names_calls=True),
        Profile("gemini", "ask"),
        Profile("opencode", "plugin", names_calls=True),
        Profile("other", None, max_wait=50),
    )
}

BARE = Profile("", "rewake", max_wait=50, session=False, text_only=False)
"""Without `--harness`. Only Claude Code is ever set up to run its hook."""

CALL_SECONDS = 660
"""The harness's own limit on a call, which must be longer than `max_wait`."""
