"""`sva up` and `sva down`: the services of a project, which is a directory with a Procfile."""
