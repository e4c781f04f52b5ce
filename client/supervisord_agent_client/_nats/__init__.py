"""For `Session`."""
