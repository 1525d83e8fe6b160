"""Small logs of one style are parsed as one piece. Each query has a fixed cost, and jobs leave thousands of files."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import polars as pl
from msgspec import Struct
from msgspec.structs import replace

from stallscope.parsers.intake.decoding import HEAD_BYTES
from stallscope.parsers.intake.pieces import OnDisk, Piece, is_utf8
from stallscope.parsers.lines.excerpts import Excerpt
from stallscope.parsers.lines.style import Style, detect_styles

_BYTES_AT_ONCE, _BYTES_OF_A_ROW = 12 << 20, 64


class SmallLog(Struct, frozen=True):
    file: int
    name: str
    content: bytes | OnDisk  # which a worker reads when the log's turn comes
    window: int = HEAD_BYTES  # the bytes that the prefilter reads at each end
    is_prefiltered: bool = False

    @property
    def data(self) -> bytes:
        return self._start(self.size)

    @property
    def size(self) -> int:
        return self.content.size if isinstance(self.content, OnDisk) else len(self.content)

    def _start(self, count: int) -> bytes:
        return self.content(0, count) if isinstance(self.content, OnDisk) else self.content[:count]

    @property
    def head(self) -> bytes:
        """It tells the style. With a narrow window it is shorter too, since there are very many such logs."""
        return self._start(min(max(self.window, self.size // 16), HEAD_BYTES))


def pieces(logs: Sequence[SmallLog]) -> Iterator[tuple[Piece, Style]]:
    alike: dict[Style, list[tuple[SmallLog, int | None]]] = defaultdict(list)
    for log, style in zip(logs, detect_styles([(log.name, log.head) for log in logs]), strict=True):
        if can_be_batched(log.data, style):
            alike[replace(style, rank=None)].append((log, style.rank))
        else:
            yield Piece.whole(log.file, log.data), style
    for style, members in alike.items():
        yield _joined(members), style


def excerpts(of_files: Sequence[Excerpt], styles: Sequence[Style]) -> Iterator[tuple[Excerpt, Style]]:
    """Those of one style together. A gap stands after each file, and no line is joined across a gap."""
    alike: dict[tuple[Style, int], list[tuple[Excerpt, int | None]]] = defaultdict(list)
    sizes: Counter[Style] = Counter()
    for excerpt, own_style in zip(of_files, styles, strict=True):
        style = replace(own_style, rank=None)
        alike[style, sizes[style] // _BYTES_AT_ONCE].append((excerpt, own_style.rank))
        sizes[style] += int(excerpt.lines.estimated_size()) + _BYTES_OF_A_ROW * excerpt.lines.height
    for (style, _), members in alike.items():
        files = _files([(excerpt.file, len(excerpt.own), rank) for excerpt, rank in members])
        placed = [(excerpt, before) for (excerpt, _), before in zip(members, files["before"], strict=True)]
        lines = pl.concat((_moved(excerpt.lines, before) for excerpt, before in placed), rechunk=True)
        repeats = [_moved(excerpt.repeats, before) for excerpt, before in placed if excerpt.repeats is not None]
        own, has_escapes = range(1, lines["line"][-1] + 1), any(excerpt.has_escapes for excerpt, _ in members)
        yield Excerpt(files["file"][0], lines, own, has_escapes, pl.concat(repeats) if repeats else None, files), style


def _moved(rows: pl.DataFrame, lines: int) -> pl.DataFrame:
    return rows.clone().replace_column(rows.get_column_index("line"), rows["line"] + lines)


def can_be_batched(data: bytes, style: Style) -> bool:
    """Not if one of its lines could be joined to a line of the next file, or it has bytes to complain of."""
    if style.wrap or style.is_torn or style.highest_mpich_rank is not None:
        return False
    return is_utf8(data) and b"\0" not in data


def _joined(members: Sequence[tuple[SmallLog, int | None]]) -> Piece:
    """A blank line stands after each file."""
    texts = [log.data + (b"\n" if log.data.endswith(b"\n") else b"\n\n") for log, _ in members]
    files = _files([(log.file, text.count(b"\n") - 1, rank) for (log, rank), text in zip(members, texts, strict=True)])
    return Piece.whole(files["file"][0], b"".join(texts), files)


def _files(rows: Sequence[tuple[int, int, int | None]]) -> pl.DataFrame:
    """Adds how many lines of the batch stand `before` each."""
    files = pl.DataFrame(rows, schema={"file": pl.UInt32, "length": pl.UInt32, "rank": pl.Int32}, orient="row")
    return files.with_columns(before=(files["length"] + 1).cum_sum() - files["length"] - 1)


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
