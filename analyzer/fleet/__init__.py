"""Many jobs: finding them, keeping what was worked out from each, and what they show together."""
