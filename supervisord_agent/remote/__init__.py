"""What a box runs so that other machines reach it: the far end of a tunnel, and the relay."""
