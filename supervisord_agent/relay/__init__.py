"""`sva relay`: a client of the local daemon that connects its box to a fleet, through NATS."""
