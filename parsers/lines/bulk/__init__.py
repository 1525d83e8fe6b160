"""Work on a piece's bytes in place, with numpy. Polars copies every string that it cuts, which is slow.

Small logs do without it, so that they need not wait for numpy's import.
"""
