"""From records or whole files to tables: one module or package for each format, and `table.py` lists them."""
