"""What the daemon keeps for each owner: its inbox, what its model has seen, and its shell state."""
