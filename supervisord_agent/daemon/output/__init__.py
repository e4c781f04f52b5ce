"""Reading what jobs wrote. Reads block, so they run on threads."""
