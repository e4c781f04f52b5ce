"""Living inside an agent harness: whose jobs these are, how to wake it, and how to set it up."""
