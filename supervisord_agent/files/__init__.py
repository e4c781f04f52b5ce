"""What lies in `$SVA_HOME` beside the database: job folders, shell states and the hold."""
