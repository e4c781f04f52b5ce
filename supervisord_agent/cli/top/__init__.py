"""`sva top`: jobs and their output, live. What a user or a job wrote is never read as markup."""
