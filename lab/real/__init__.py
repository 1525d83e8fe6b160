"""Real jobs on CPUs and loopback."""
