"""A run's pages as trees of elements, which become Dash components or static HTML."""
