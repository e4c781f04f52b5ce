"""Reading what jobs wrote, and masking their secrets. Reads block, so they run on threads."""
