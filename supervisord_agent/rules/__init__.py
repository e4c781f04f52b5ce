"""Decisions that need no I/O, so that they can be tested without a process."""
