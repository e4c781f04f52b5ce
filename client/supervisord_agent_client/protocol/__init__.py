"""What a client and the daemon say to each other: requests, records and errors."""
