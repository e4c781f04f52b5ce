"""Reaching the daemon of another machine: one tunnel, and what carries it."""
