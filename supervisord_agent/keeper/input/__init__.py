"""A job's input: its pipe or terminal, and noticing when the job waits at a prompt."""
