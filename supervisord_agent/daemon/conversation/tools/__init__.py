"""The daemon's side of the agent tools. The client words each answer for the model."""
