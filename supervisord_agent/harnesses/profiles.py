"""How sva serves each harness. `--harness NAME` selects a row."""

from typing import Literal, NamedTuple

Waking = Literal["rewake", "queue", "ask", "plugin"]
"""How a hook tells the model, after its turn, that a job has ended or needs input.

rewake  It waits in the background, and exits 2 with the message on stderr.
queue   It waits in the background, and runs `codex queue`.
ask     The harness waits for it, and may drop its answer, so it only asks for a `job_wait`.
plugin  It prints the message for sva's plugin, which confirms that the model got it.
"""


class Profile(NamedTuple):
    name: str
    waking: Waking | None
    calls_name_conversation: bool = False
    """Otherwise, a call belongs to the conversation of the last `SessionStart`."""
    max_wait: float = 600
    session: bool = True
    text_only: bool = True
    """Send no resources, and no structured content: some harnesses show that and hide the text."""


PROFILES = {
    profile.name: profile
    for profile in (
        Profile("claude-code", "rewake"),
        Profile("codex", "queue", calls_name_conversation=True),
        Profile("gemini", "ask"),
        Profile("opencode", "plugin", calls_name_conversation=True),
        Profile("other", None, max_wait=50),
    )
}

BARE = Profile("", "rewake", max_wait=50, session=False, text_only=False)
"""Without `--harness`. Only Claude Code is ever set up to run its hook."""

CALL_TIMEOUT = 660
"""The harness's own limit on a call, which must be longer than `max_wait`."""
