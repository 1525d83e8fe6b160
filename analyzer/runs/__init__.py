"""A run's tables: reading them in, keeping them, and opening them again."""
