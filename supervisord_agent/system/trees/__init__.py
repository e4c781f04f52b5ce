"""Whole trees of processes: finding them, and pausing them."""
