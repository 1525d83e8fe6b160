"""`run` and `watch`: noticing a hang while it lasts. Nothing here imports polars; a child process does the analysis."""
