"""The harnesses that sva can install itself in."""

from .claude_code import ClaudeCode
from .codex import Codex
from .gemini import Gemini
from .opencode import OpenCode
from .plugin import Plugin

PLUGINS: dict[str, Plugin] = {
    plugin.harness: plugin for plugin in (ClaudeCode(), Codex(), Gemini(), OpenCode())
}
