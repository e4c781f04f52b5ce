"""The daemon: the only writer of the database, and the one that decides what starts."""
