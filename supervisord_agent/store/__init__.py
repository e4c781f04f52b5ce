"""The database, and all SQL. A function that takes a `Transaction` runs on the store's thread."""
