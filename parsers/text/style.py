"""What only a whole file can tell about its lines: ambiguous labels, and the width at which it was wrapped."""

import re
from dataclasses import dataclass

import polars as pl

from stallscope.parsers.text import patterns

_RANK_FOLDER = re.compile(r"(?:^|/)rank\.([0-9]{1,7})/std(?:out|err)")
_NARROWEST_TERMINAL = 40


@dataclass(frozen=True)
class Style:
    rank: int | None = None  # from the file's place in a per-rank output folder
    srun_labels: bool = False
    host_labels: bool = False
    highest_mpich_rank: int | None = None  # None where lines have no `[3] ` tags
    wrap_width: int | None = None


def detect_style(name: str, head: bytes) -> Style:
    folder = _RANK_FOLDER.search(name)
    lines = pl.Series("text", head.decode("utf-8", "replace").split("\n")).str.strip_suffix("\r")
    if b"\x1b" in head:
        lines = lines.str.replace_all(patterns.ESCAPES, "")
    whole = pl.col("text")
    text = whole.str.replace(f"^{patterns.QUOTE_MARKS}", "")
    # `3: [tensor]` in a stall warning looks like an srun label.
    labelled = text.str.contains(f"^{patterns.SRUN_LABEL}") & ~text.str.contains(r"^ *[0-9]+: \[[A-Za-z_]")
    width = whole.str.len_chars()
    shares = (
        lines.to_frame()
        .filter(whole != "")
        .select(
            srun=labelled.mean(),
            bare_stall=text.str.contains(f"^{patterns.STALL_TITLE}").any(),
            host=text.str.contains(f"^{patterns.HOST_LABEL}").mean(),
            mpich=text.str.contains(f"^{patterns.MPICH_TAG}").mean(),
            highest=text.str.extract(r"^\[([0-9]+)\] ").cast(pl.Int32, strict=False).max(),
            width=width.max(),
            full=(width >= width.max() - 1).sum(),
            lines=pl.len(),
        )
        .row(0, named=True)
    )
    might_wrap = shares["full"] >= max(2, shares["lines"] // 50) and shares["width"] >= _NARROWEST_TERMINAL
    return Style(
        rank=int(folder[1]) if folder else None,
        srun_labels=(shares["srun"] or 0) >= 0.2 and not shares["bare_stall"],
        host_labels=(shares["host"] or 0) >= 0.4,
        highest_mpich_rank=shares["highest"] if (shares["mpich"] or 0) >= 0.4 else None,
        wrap_width=shares["width"] if might_wrap and _is_wrapped(lines, shares["width"]) else None,
    )


def _is_wrapped(lines: pl.Series, width: int) -> bool:
    """Full lines that run on into something unlike themselves, as opposed to rows of equal length."""
    text = pl.col("text")
    opening = text.str.head(8).str.replace_all("[0-9 ]", "0")
    following = text.shift(-1)
    starts_afresh = following.str.contains(f"{patterns.RECORD_START}|^ ?{patterns.STREAM_TAG}|^$")
    is_figures = text.str.contains(r"^[0-9 .,%/:-]*$|^[^,]{1,30}(?:, [^,]{1,30}){2,}$|^ {4}.* : |^\s*<|^GPU[0-9]+\s")
    runs_on = (text.str.len_chars() >= width - 1) & ~starts_afresh & ~is_figures & (opening != opening.shift(-1))
    return bool(lines.to_frame().select(runs_on.sum() >= 2).item())
