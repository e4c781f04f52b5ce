"""Whether the box can be paused, with or without a daemon."""
