"""Connecting the caller's keyboard and terminal to a job."""
