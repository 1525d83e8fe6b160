"""One file for each command. They import the analyzer late, so that `--help` does not load polars."""
