"""Each module has one `Trial`, which names its harnesses and its checks."""
