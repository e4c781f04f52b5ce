"""The harnesses that sva can install itself in."""

from .claude_code import ClaudeCode
from .codex import Codex
from .gemini import Gemini
from .opencode import OpenCode

PLUGINS = {plugin.harness: plugin for plugin in (ClaudeCode(), Codex(), Gemini(), OpenCode())}
