"""What people and tools put above one host's output: a prompt, `==> node1 <==`, `--- node1 ---`, `Host: node1`."""

import polars as pl

_NAME = r"[A-Za-z][A-Za-z0-9_.-]*"
_NUMBERED = r"[A-Za-z][A-Za-z_.-]*[0-9][A-Za-z0-9_.-]*"
SHAPES = (
    rf"(?:\([^)]*\) )?\[?[A-Za-z0-9_.-]+@({_NAME})[: ][^$#]*[$#] .*nvidia-smi",
    rf"(?:[=#*-]{{2,}}>?) *({_NUMBERED}):? *(?:<?[=#*-]{{2,}})?$",
    rf"(?:[Hh]ost(?:name)?|HOST(?:NAME)?|[Nn]ode) ?[:=] ?({_NAME})$",
)
HOST = pl.coalesce(pl.col("text").str.extract(f"^{shape}") for shape in SHAPES)
