"""Small logs of one style are parsed as one piece. Each query has a fixed cost, and jobs leave thousands of files."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

import polars as pl

from stallscope.parsers.intake.decoding import HEAD_BYTES
from stallscope.parsers.intake.pieces import Piece, is_utf8
from stallscope.parsers.lines.excerpts import Excerpt
from stallscope.parsers.lines.style import Style, detect_styles


@dataclass(frozen=True)
class SmallLog:
    file: int
    name: str
    data: bytes


def pieces(logs: Sequence[SmallLog]) -> Iterator[tuple[Piece, Style]]:
    alike: dict[Style, list[tuple[SmallLog, int | None]]] = defaultdict(list)
    for log, style in zip(logs, detect_styles([(log.name, log.data[:HEAD_BYTES]) for log in logs]), strict=True):
        if can_be_batched(log.data, style):
            alike[style if style.rank is None else replace(style, rank=None)].append((log, style.rank))
        else:
            yield Piece.whole(log.file, log.data), style
    for style, members in alike.items():
        yield _joined(members), style


def can_be_batched(data: bytes, style: Style) -> bool:
    """Not if one of its lines could be joined to a line of the next file, or it has bytes to complain of."""
    if style.wrap or style.is_torn or style.highest_mpich_rank is not None:
        return False
    return is_utf8(data) and b"\0" not in data


def _joined(members: Sequence[tuple[SmallLog, int | None]]) -> Piece:
    """A blank line stands after each file."""
    texts = [log.data + (b"\n" if log.data.endswith(b"\n") else b"\n\n") for log, _ in members]
    counts = [text.count(b"\n") for text in texts]
    rows = [
        (log.file, before, count - 1, rank)
        for (log, rank), before, count in zip(members, accumulate(counts, initial=0), counts, strict=False)
    ]
    columns = {"file": pl.UInt32, "before": pl.UInt32, "length": pl.UInt32, "rank": pl.Int32}
    return Piece.whole(rows[0][0], b"".join(texts), pl.DataFrame(rows, schema=columns, orient="row"))


def with_file(lines: pl.DataFrame, excerpt: Excerpt) -> pl.DataFrame:
    """The excerpt's own lines, with their `file`; and with the `rank` of a file that has one."""
    if excerpt.files is None:
        return lines.with_columns(file=pl.lit(excerpt.file, pl.UInt32))
    own = excerpt.files[excerpt.files["before"].search_sorted(lines["line"], side="left") - 1]
    lines = lines.with_columns(
        own["file"], *([lines["rank"].fill_null(own["rank"])] if "rank" in lines.columns else [])
    )
    return lines.filter(lines["line"] - own["before"] <= own["length"])


def numbered_by_file(rows: pl.DataFrame, excerpt: Excerpt) -> pl.DataFrame:
    if excerpt.files is None:
        return rows
    before = excerpt.files["before"].gather(excerpt.files["file"].search_sorted(rows["file"]))
    return rows.with_columns(rows[name] - before for name in ("line", "since") if name in rows.columns)
