"""What lies in `$SVA_HOME` beside the database: each job's folder, and the hold."""
