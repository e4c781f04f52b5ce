"""The processes that outlive the daemon. They import only the standard library and each other."""
