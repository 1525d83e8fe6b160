"""Plain functions from a Scene to a plotly figure."""
