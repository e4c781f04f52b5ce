"""The commands about jobs. Each file is named for the first of its commands."""
