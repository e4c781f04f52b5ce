"""Which home, lock and confinement are this daemon's own, and what it does about the others."""
