"""Real jobs under `stallscope run`: hangs that it must catch, and long pauses that it must leave alone."""
