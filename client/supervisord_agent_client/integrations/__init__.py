"""sva under the shell tools of agent SDKs. Each module needs the extra of its name."""
