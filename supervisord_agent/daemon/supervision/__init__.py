"""Following each started job, through its keeper, until its result is recorded."""
