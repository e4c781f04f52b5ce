"""The name under which programs know `supervisord_agent_client.text`."""

from supervisord_agent_client.text import clean, one_line

__all__ = ["clean", "one_line"]
