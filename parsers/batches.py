"""Small logs of one style are parsed as one piece. Each query has a fixed cost, and jobs leave thousands of files."""

from dataclasses import dataclass, field, replace

import polars as pl

from stallscope.parsers.pieces import Piece
from stallscope.parsers.text import patterns
from stallscope.parsers.text.decoding import HEAD_BYTES
from stallscope.parsers.text.style import Style

_TWO_WRITERS = rf"[>;\]]:[^\n]*(?:{patterns.TAG_END})"


def can_be_batched(head: bytes, style: Style) -> bool:
    """Not if one of its lines could be joined to a line of the next file, or it has bytes to complain of."""
    if len(head) >= HEAD_BYTES or style.wrap or style.lost_breaks or style.highest_mpich_rank is not None:
        return False
    text = head.decode("utf-8", "ignore")
    return len(text.encode()) == len(head) and not pl.Series([text]).str.contains(_TWO_WRITERS).item()


@dataclass
class Batch:
    """A blank line stands after each file."""

    style: Style
    size: int = 0
    _texts: list[bytes] = field(default_factory=list)
    _files: list[tuple[int, int, int, int | None]] = field(default_factory=list)
    _lines: int = 0

    def fits(self, style: Style) -> bool:
        return replace(style, rank=None) == self.style

    def add(self, file: int, data: bytes, rank: int | None) -> None:
        self._texts.append(data + (b"\n" if data.endswith(b"\n") else b"\n\n"))
        count = self._texts[-1].count(b"\n")
        self._files.append((file, self._lines, count - 1, rank))
        self._lines, self.size = self._lines + count, self.size + len(data)

    def piece(self) -> Piece:
        columns = {"file": pl.UInt32, "before": pl.UInt32, "length": pl.UInt32, "rank": pl.Int32}
        files = pl.DataFrame(self._files, schema=columns, orient="row")
        return Piece(self._files[0][0], 1, b"".join(self._texts), self._lines, files=files)


def with_file(lines: pl.DataFrame, piece: Piece) -> pl.DataFrame:
    """The piece's own lines, with their `file`; and with the `rank` of a file that has one."""
    if piece.files is None:
        return lines.with_columns(file=pl.lit(piece.file, pl.UInt32))
    own = piece.files[piece.files["before"].search_sorted(lines["line"], side="left") - 1]
    lines = lines.with_columns(
        own["file"], *([lines["rank"].fill_null(own["rank"])] if "rank" in lines.columns else [])
    )
    return lines.filter(lines["line"] - own["before"] <= own["length"])


def numbered_by_file(rows: pl.DataFrame, piece: Piece) -> pl.DataFrame:
    if piece.files is None:
        return rows
    before = piece.files["before"].gather(piece.files["file"].search_sorted(rows["file"]))
    return rows.with_columns(rows["line"] - before)
