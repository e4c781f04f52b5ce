"""The commands that set up and look after sva itself."""
